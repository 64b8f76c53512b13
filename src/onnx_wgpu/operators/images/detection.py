"""The operators of object detectors: NonMaxSuppression, RoiAlign and MaxRoiPool."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from onnx_wgpu.compiler.tracer import in_use
from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.dtypes import FLOAT32, INT64, UINT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import MAX_ELEMENTS, clamp
from onnx_wgpu.kernels.gather import NOWHERE
from onnx_wgpu.kernels.regions import Pooling, PoolRegions
from onnx_wgpu.kernels.sort import Sort
from onnx_wgpu.kernels.suppress import PASSED_OVER, ListKept, Suppress
from onnx_wgpu.operators.reductions.cumulative import last_count, running
from onnx_wgpu.operators.reductions.reduce import index_type, widened
from onnx_wgpu.operators.registry import operator

_TRANSFORMATIONS = ("half_pixel", "output_half_pixel")
_POOLINGS: dict[str, Pooling] = {"avg": "avg", "max": "max"}


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
    index_dtype: DTypeLike = "int64",
) -> Value:
    """The boxes that no better one of their class overlaps, as rows of [batch, class, box].

    Each class lists its best first, and ties take the lower index. It waits for the count.
    """
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise InvalidArgumentError("needs boxes of [batch, box, 4] and scores [batch, class, box]")
    if center_point_box not in (0, 1):
        raise InvalidArgumentError(f"center_point_box must be 0 or 1, not {center_point_box}")
    if score_threshold and score_threshold.size != 1:
        raise InvalidArgumentError("score_threshold must be one number")
    (batch, classes, width), dtype = scores.shape, index_type(index_dtype)
    with in_use([boxes, scores]):
        most = max_output_boxes_per_class.item() if max_output_boxes_per_class else 0
        threshold = iou_threshold.item() if iou_threshold else 0.0
    if not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"iou_threshold must be from 0 to 1, not {threshold}")
    if scores.size == 0 or most <= 0:
        return full([0, 3], 0, dtype)

    ranks = apply("bitwise_not", apply("sort_rank", scores, dtype=UINT32))
    if score_threshold:
        ranks = apply("where", scores > score_threshold.reshape(()), ranks, PASSED_OVER)
    rows, limit = batch * classes, clamp(most, 1, width)
    (keys,) = invoke(Sort(width), [ranks, coordinates(ranks.shape, 2)], ((rows, width, 2), UINT32))
    call = Suppress(classes, width, limit, threshold, bool(center_point_box))
    kept, counts = invoke(call, [boxes, keys], ((rows, limit), UINT32), ((rows,), UINT32))
    ends = counts if rows == 1 else running(counts, 0, "add", 0)
    with in_use([kept, ends]):
        count = last_count(ends, rows * limit)
    return invoke(ListKept(classes, limit), [kept, ends], ((count, 3), UINT32))[0].astype(dtype)


@operator("RoiAlign")
def roi_align(
    X: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Pool bilinear samples of [N, C, H, W] in the bins of each region [x1, y1, x2, y2].

    `mode` is "avg" or "max". A bin has `sampling_ratio` samples a side, or with 0 one a pixel.
    One with over 60,000 in all raises an error when the result is read, as a bad batch index does.
    """
    if mode.lower() not in _POOLINGS or coordinate_transformation_mode not in _TRANSFORMATIONS:
        raise InvalidArgumentError(
            f"mode must be one of {list(_POOLINGS)}, "
            f"and coordinate_transformation_mode one of {list(_TRANSFORMATIONS)}"
        )
    if batch_indices.rank != 1 or rois.shape != (batch_indices.size, 4):
        raise InvalidArgumentError("needs rois of [region, 4], and one batch index for each")
    if not 0 <= sampling_ratio <= MAX_ELEMENTS:
        raise InvalidArgumentError(f"sampling_ratio cannot be {sampling_ratio}")
    bins, half_pixel = (output_height, output_width), coordinate_transformation_mode == "half_pixel"
    pooling, scale = _POOLINGS[mode.lower()], float(spatial_scale)
    call = PoolRegions(X.shape, bins, pooling, scale, sampling_ratio, half_pixel)
    return _pooled(call, X, rois, batch_indices)


@operator("RoiAlign", until=15)
def _roi_align_without_half_pixels(
    X: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Before opset 16 the corners are not shifted by half a pixel."""
    return roi_align(
        X,
        rois,
        batch_indices,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@operator("MaxRoiPool")
def max_roi_pool(
    X: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    """The largest pixel of [N, C, H, W] in each bin of each region [batch index, x1, y1, x2, y2].

    A bin that lies outside the image gives 0. One of over 60,000 pixels raises an error.
    """
    if rois.rank != 2 or rois.shape[1] != 5:
        raise InvalidArgumentError("rois must be [region, 5]")
    call = PoolRegions(X.shape, tuple(pooled_shape), "pixels", float(spatial_scale))
    return _pooled(call, X, rois.narrow(1, 1, 4), widened(rois).narrow(1, 0, 1).astype(INT64))


def _pooled(call: PoolRegions, x: Value, corners: Value, images: Value) -> Value:
    if x.rank != 4 or len(call.bins) != 2 or min(call.bins) < 1:
        raise InvalidArgumentError(
            "needs X of [N, C, H, W], and a positive height and width to fill"
        )
    shape = (images.size, x.shape[1], *call.bins)
    if images.size == 0 or x.shape[1] == 0:
        return full(shape, 0, x.dtype)
    if x.size == 0:
        raise InvalidArgumentError("the regions lie on images with no pixels")
    images = apply("where", (images < 0) | (images >= x.shape[0]), NOWHERE, images.astype(UINT32))
    (y,) = invoke(call, [widened(x), widened(corners), images], (shape, FLOAT32))
    return y.astype(x.dtype)
