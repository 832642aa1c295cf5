"""All cases of the operator sweep, and why the other operators have none."""

import sweep_elementwise
import sweep_indexing
import sweep_layers
import sweep_quantised
import sweep_windows

FAMILIES = (sweep_windows, sweep_indexing, sweep_elementwise, sweep_layers, sweep_quantised)
CASES = [case for family in FAMILIES for row in family.ROWS for case in row]
REASONS = {
    "Does no work on data": "Constant Shape Size Optional OptionalGetElement OptionalHasElement "
    "SequenceEmpty SequenceErase SequenceLength",
    "Is computed once, from constants": "BlackmanWindow HammingWindow HannWindow MelWeightMatrix",
    "Is a copy between devices, and the same as Identity on one": "MemcpyFromHost MemcpyToHost",
    "Is of opset 29, which ONNX Runtime does not load": "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p "
    "LogCumSumExp Pack Unpack",
    "ONNX Runtime has no CPU kernel": "SwiGLU ms.BiasAdd ms.BiasSoftmax ms.BiasSplitGelu ms.GemmFastGelu "
    "ms.GroupNorm ms.NhwcConv ms.QLinearReduceMean ms.RelativePositionBias ms.SkipGroupNorm",
}
