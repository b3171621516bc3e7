"""The sidecar: sends the SDK's spool to the operator, samples the host and the TPU, and takes profiles.

It is a container of its own, so that the network, buckets and their libraries stay out of the training
process. `__main__` supervises one `agent`, which joins the other modules:

    spools                       what the pod's processes have written
    sampler, tpu, readings       system metrics
    profiles, profiler, xspace   captures, with `uploader` for buckets
    operator_client              the connection to the operator
    exports                      Prometheus and Cloud Logging

`install_sdk` and `startup_hook` are in its image, and put the SDK into a workload that lacks it.
"""
