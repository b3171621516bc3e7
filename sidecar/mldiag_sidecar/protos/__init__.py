"""The messages of XProf's profiler and of libtpu's runtime, with only the fields that the sidecar uses.

`make generate` compiles the .proto files to the modules and stubs beside them. We keep our own, because
the packages that ship these messages, xprof and tpu-info, would double the size of the image.

Only a field's number and type go over the wire, so the names are ours. The protobuf packages must be
ours: `mldiag run` hosts the sidecar in a process that may also load xprof, TensorBoard or tpu-info, and
protobuf refuses a second declaration of a name.
"""
