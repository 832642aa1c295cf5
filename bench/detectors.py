"""detectors.py NAME FILE: exports one of torchvision's detectors, with seeded random weights.

Left as they are initialised, the heads score all boxes alike, so that none or all would pass. So each
layer is standardised on a sample image, and the background's bias is set to let a usual number through.
"""

import importlib
import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from applications import photo

detection = importlib.import_module("torchvision.models.detection")
CLASSES = 91
# Pairs of a box and a class that reach non-maximum suppression, by a score over 0.05 (SSDlite: 0.001).
CANDIDATES = {"faster-rcnn": 60, "mask-rcnn": 40, "ssdlite": 5000}
# The standard deviations of the heads' outputs. The R-CNNs' second stage divides its offsets by 5 or 10.
DEVIATIONS = {
    "rpn.head.cls_logits": 2.0,
    "rpn.head.bbox_pred": 0.2,
    "roi_heads.box_predictor.cls_score": 1.5,
    "roi_heads.box_predictor.bbox_pred": 0.5,
    "roi_heads.mask_predictor.mask_fcn_logits": 2.0,
    "head.classification_head.module_list": 1.5,
    "head.regression_head.module_list": 0.5,
}


def create(name: str) -> Any:
    """With the layers and limits of the pretrained ones."""
    if name == "ssdlite":
        return detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet50", weights=None)
    return (detection.MaskRCNN if name == "mask-rcnn" else detection.FasterRCNN)(backbone, CLASSES)


def fit_norm(layer: Any, inputs: tuple[Any]) -> None:
    """With one variance for all channels, since a small map has too few samples for each."""
    (values,) = inputs
    if values[0, 0].numel() > 1:
        layer.running_mean.copy_(values.mean((0, 2, 3)))
    layer.running_var.fill_((values - layer.running_mean[:, None, None]).var())


def fit_head(deviation: float, layer: Any, inputs: tuple[Any]) -> None:
    outputs = layer.forward(*inputs).transpose(0, 1).flatten(1)
    mean = outputs.mean(1, keepdim=True) * (outputs.shape[1] > 1)
    scale = deviation / (outputs - mean).std()
    layer.weight *= scale
    layer.bias.copy_((layer.bias - mean[:, 0]) * scale)


def standardise(model: Any, image: Any) -> None:
    """A layer that several levels of the pyramid share is fitted to the first."""

    def once(layer: Any, fit: Any) -> None:
        def hook(*arguments: Any) -> None:
            fit(*arguments)
            handle.remove()

        handle = layer.register_forward_pre_hook(hook)

    for name, layer in model.named_modules():
        if hasattr(layer, "running_var"):
            once(layer, fit_norm)
            # Small residual branches, as after training, or the layers would amplify rounding errors.
            layer.weight *= 0.2 if name.endswith("bn3") else 1
            layer.bias += 1 if name.startswith("backbone.features") else 0
        elif hasattr(layer, "weight") and layer.bias is not None:
            for head, deviation in DEVIATIONS.items():
                if name.startswith(head):
                    once(layer, partial(fit_head, deviation))
    model([image])


def raise_background(model: Any, image: Any, candidates: int) -> None:
    has_rois = hasattr(model, "roi_heads")
    head = model.roi_heads.box_predictor.cls_score if has_rois else model.head.classification_head
    seen: list[Any] = []
    with head.register_forward_hook(lambda _layer, _inputs, logits: seen.append(logits.reshape(-1, CLASSES))):
        model([image])
    # A class passes while the background's exponential is under this.
    odds = seen[0].double().exp()
    room = odds[:, 1:] / (model.roi_heads if has_rois else model).score_thresh - odds[:, 1:].sum(
        1, keepdim=True
    )
    shift = (room / odds[:, :1]).flatten().topk(candidates + 1).values[-2:].log().mean()
    for layer in [head] if has_rois else [level[-1] for level in head.module_list]:
        layer.bias[::CLASSES] += shift


def main() -> None:
    name, file = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, image = create(name).eval(), torch.from_numpy(photo(np.random.default_rng(0)))
    standardise(model, image)
    raise_background(model, image, CANDIDATES[name])
    outputs = list(model([image])[0])
    axes = {"image": {1: "height", 2: "width"}} | {output: {0: "detections"} for output in outputs}
    torch.onnx.export(
        model,
        ([image],),
        file,
        input_names=["image"],
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
