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
