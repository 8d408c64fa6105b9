"""The list of pages, each with its Material icon, and the app's favicon."""

from svae.plot.palette import MODEL_COLOURS

PAGES = {
    "home": "home",
    "attention": "highlight",
    "map": "scatter_plot",
    "similarity": "compare_arrows",
    "reconstruction": "replay",
    "bottleneck": "compress",
    "imputation": "stylus_note",
    "walk": "route",
    "edit": "tune",
    "probe": "science",
    "results": "leaderboard",
}
SENTENCE_PAGES = [page for page in PAGES if page not in ("probe", "results")]  # with a text input

# Inline SVG, since a Material favicon would be fetched from Google.
ICON = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">{}</svg>'.format(
    "".join(
        f'<circle cx="{x}" cy="{y}" r="3.8" fill="{fill}"/>'
        for (x, y), fill in zip([(4, 12), (8, 4), (12, 12)], MODEL_COLOURS, strict=False)
    )
)
