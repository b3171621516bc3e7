from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MetricRequest(_message.Message):
    __slots__ = ("metric_name",)
    METRIC_NAME_FIELD_NUMBER: _ClassVar[int]
    metric_name: str
    def __init__(self, metric_name: _Optional[str] = ...) -> None: ...

class MetricResponse(_message.Message):
    __slots__ = ("family",)
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    family: MetricFamily
    def __init__(self, family: _Optional[_Union[MetricFamily, _Mapping]] = ...) -> None: ...

class MetricFamily(_message.Message):
    __slots__ = ("metrics",)
    METRICS_FIELD_NUMBER: _ClassVar[int]
    metrics: _containers.RepeatedCompositeFieldContainer[Metric]
    def __init__(self, metrics: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ...) -> None: ...

class Metric(_message.Message):
    __slots__ = ("attribute", "gauge", "distribution")
    ATTRIBUTE_FIELD_NUMBER: _ClassVar[int]
    GAUGE_FIELD_NUMBER: _ClassVar[int]
    DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    attribute: Attribute
    gauge: Gauge
    distribution: Distribution
    def __init__(self, attribute: _Optional[_Union[Attribute, _Mapping]] = ..., gauge: _Optional[_Union[Gauge, _Mapping]] = ..., distribution: _Optional[_Union[Distribution, _Mapping]] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: AttributeValue
    def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AttributeValue, _Mapping]] = ...) -> None: ...

class AttributeValue(_message.Message):
    __slots__ = ("text", "integer", "list")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    text: str
    integer: int
    list: AttributeList
    def __init__(self, text: _Optional[str] = ..., integer: _Optional[int] = ..., list: _Optional[_Union[AttributeList, _Mapping]] = ...) -> None: ...

class AttributeList(_message.Message):
    __slots__ = ("attributes",)
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    attributes: _containers.RepeatedCompositeFieldContainer[Attribute]
    def __init__(self, attributes: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ...) -> None: ...

class Gauge(_message.Message):
    __slots__ = ("real", "integer")
    REAL_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    real: float
    integer: int
    def __init__(self, real: _Optional[float] = ..., integer: _Optional[int] = ...) -> None: ...

class Distribution(_message.Message):
    __slots__ = ("count", "mean", "buckets", "bucket_counts")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    BUCKET_COUNTS_FIELD_NUMBER: _ClassVar[int]
    count: int
    mean: float
    buckets: Buckets
    bucket_counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, count: _Optional[int] = ..., mean: _Optional[float] = ..., buckets: _Optional[_Union[Buckets, _Mapping]] = ..., bucket_counts: _Optional[_Iterable[int]] = ...) -> None: ...

class Buckets(_message.Message):
    __slots__ = ("exponential",)
    EXPONENTIAL_FIELD_NUMBER: _ClassVar[int]
    exponential: ExponentialBuckets
    def __init__(self, exponential: _Optional[_Union[ExponentialBuckets, _Mapping]] = ...) -> None: ...

class ExponentialBuckets(_message.Message):
    __slots__ = ("finite_buckets", "growth", "scale")
    FINITE_BUCKETS_FIELD_NUMBER: _ClassVar[int]
    GROWTH_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    finite_buckets: int
    growth: float
    scale: float
    def __init__(self, finite_buckets: _Optional[int] = ..., growth: _Optional[float] = ..., scale: _Optional[float] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("include_hlo_info",)
    INCLUDE_HLO_INFO_FIELD_NUMBER: _ClassVar[int]
    include_hlo_info: bool
    def __init__(self, include_hlo_info: _Optional[bool] = ...) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("cores",)
    class CoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: CoreState
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[CoreState, _Mapping]] = ...) -> None: ...
    CORES_FIELD_NUMBER: _ClassVar[int]
    cores: _containers.MessageMap[int, CoreState]
    def __init__(self, cores: _Optional[_Mapping[int, CoreState]] = ...) -> None: ...

class CoreState(_message.Message):
    __slots__ = ("id", "sequencers", "fingerprint", "launch_id", "queued", "error")
    ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCERS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_ID_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    id: CoreId
    sequencers: _containers.RepeatedCompositeFieldContainer[Sequencer]
    fingerprint: bytes
    launch_id: int
    queued: _containers.RepeatedCompositeFieldContainer[QueuedProgram]
    error: str
    def __init__(self, id: _Optional[_Union[CoreId, _Mapping]] = ..., sequencers: _Optional[_Iterable[_Union[Sequencer, _Mapping]]] = ..., fingerprint: _Optional[bytes] = ..., launch_id: _Optional[int] = ..., queued: _Optional[_Iterable[_Union[QueuedProgram, _Mapping]]] = ..., error: _Optional[str] = ...) -> None: ...

class CoreId(_message.Message):
    __slots__ = ("chip",)
    CHIP_FIELD_NUMBER: _ClassVar[int]
    chip: int
    def __init__(self, chip: _Optional[int] = ...) -> None: ...

class Sequencer(_message.Message):
    __slots__ = ("hlo_location",)
    HLO_LOCATION_FIELD_NUMBER: _ClassVar[int]
    hlo_location: str
    def __init__(self, hlo_location: _Optional[str] = ...) -> None: ...

class QueuedProgram(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
