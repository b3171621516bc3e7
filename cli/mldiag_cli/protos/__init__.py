"""TensorBoard's Event message, with only the fields that we write. `make generate` compiles the .proto file.

Its protobuf package is ours, because protobuf refuses a second declaration of a name in a process that
has loaded TensorBoard.
"""
