"""The colours of models and of groups, shared by figures and pages."""

# Okabe and Ito's palette, which colour-blind readers can tell apart, on light or dark.
MODEL_COLOURS = ("#E69F00", "#3A9AD9", "#009E73", "#CC79A7", "#8877DD", "#997755", "#B8AC1F")
ERROR_COLOUR = "#D55E00"
GREY = "#8C8C8C"

# For groups of sentences, starting from Paul Tol's palettes. Groups also differ by marker shape.
GROUP_COLOURS = (
    *("#4477AA", "#EE6677", "#228833", "#CCBB44", "#66CCEE"),
    *("#AA3377", "#EE7733", "#44AA99", "#8877DD", "#997755"),
    *("#5544BB", "#CC3311", "#99DD55", "#FFAABB", "#0099FF"),
    *("#EE33CC", "#777711", "#117777", "#CC99FF", "#FFCC77"),
)
GROUP_SYMBOLS = ("circle", "diamond", "square")

Colours = dict[str, str]  # by the name of a model


def to_rgba(hex_colour: str, opacity: float) -> str:
    """Return `hex_colour` with `opacity` as a CSS colour."""
    red, green, blue = bytes.fromhex(hex_colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.2f})"


def count_columns(model_count: int) -> int:
    """Return the number of columns in a grid of `model_count` panels."""
    return model_count if model_count <= 4 else 3
