import numpy as np

from cases.registry import cases

_SIZES = [
    ((1, 3, 4, 8), [6, 8]),
    ((3, 5, 3, 3), [7, 11]),
    ((1, 9, 14, 5), [4, 6]),
    ((3, 1, 4, 1), [3, 1]),
    ((1, 4, 2, 19), [4, 41]),
]


@cases("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(model, name):
    modes = [(False, False), (True, False), (False, True)]
    if name == "RESIZE_NEAREST_NEIGHBOR":
        modes.append((True, True))
    for corners, centres in modes:
        for shape, size in _SIZES:
            model.op(name, model.input(shape), size, align_corners=corners, half_pixel_centers=centres)


def resampled(image, points):
    """Computes Resampler in NumPy as its oracle, since no host runs it."""
    _, height, width, _ = image.shape
    x, y = np.moveaxis(points, -1, 0)
    weights = [np.maximum(1 - np.abs(at[..., None] - np.arange(n)), 0) for at, n in ((y, height), (x, width))]
    return np.einsum("b...h,b...w,bhwc->b...c", *weights, image).astype(np.float32)


@cases("Resampler")
def resampler(model, name):
    for shape, space in [((1, 4, 5, 8), (4, 5)), ((3, 6, 2, 3), (7, 9)), ((2, 1, 1, 19), (1, 11))]:
        points = model.random.uniform(-2.5, max(shape[1:3]) + 1.5, (shape[0], *space, 2)).astype(np.float32)
        points[:, 0, :3] = [[-1, 0], [shape[2] - 1, shape[1] - 1], [1e30, -1e30]]
        model.op(name, model.input(shape), model.feed(points), custom=b"")
