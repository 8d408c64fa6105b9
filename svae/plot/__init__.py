"""Plotly figures, without Streamlit."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from svae.plot.model_figures import attention, influence, map, similarity, units

__all__ = ["attention", "influence", "map", "similarity", "units"]


def __getattr__(name: str) -> Any:
    """Import torch on first use, so that importing the palette stays fast."""
    if name in __all__:
        import svae.plot.model_figures

        return getattr(svae.plot.model_figures, name)
    raise AttributeError(f"module 'svae.plot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
