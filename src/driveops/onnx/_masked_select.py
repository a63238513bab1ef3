"""`masked_select`, with which NMS ends. torch has no translation of it, and TensorRT has no Compress."""

from driveops.onnx._value import FLOAT32, INT64, Value


def masked_select(values: Value, mask: Value) -> Value:
    values = values.apply("Expand", mask.shape)
    mask = mask.to(FLOAT32).apply("Expand", values.shape)
    return values.reshape(-1).take(mask.reshape(-1).apply("NonZero", dtype=INT64).reshape(-1))
