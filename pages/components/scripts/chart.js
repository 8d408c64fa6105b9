// Renders a Plotly chart and reuses its DOM element across reruns. See chart.py.
const NARROW_WIDTH = 640; // pixels

function buildTemplate(element) {
  const style = getComputedStyle(element);
  const [text, background, secondary, family] = [
    "text-color", "background-color", "secondary-background-color", "font",
  ].map((name) => style.getPropertyValue(`--st-${name}`));
  const axis = {
    automargin: true, gridcolor: "#8883", zerolinecolor: "#8886", linecolor: "#8886",
    title: { standoff: 8 },
  };
  return {
    data: { heatmap: [{ textfont: { color: text } }] },
    layout: {
      font: { color: text, family, size: 13 },
      paper_bgcolor: background, // opaque, so that exported images are legible
      plot_bgcolor: background,
      hoverlabel: { bgcolor: secondary, bordercolor: "#8888", font: { color: text, family } },
      modebar: { bgcolor: background, color: "#888", activecolor: text },
      xaxis: axis,
      yaxis: axis,
    },
  };
}

function buildConfig({ config }) {
  const svgButton = {
    name: "toSvg",
    title: "Download as SVG",
    icon: Plotly.Icons.disk,
    click: (plot) =>
      Plotly.downloadImage(plot, { format: "svg", filename: config.toImageButtonOptions.filename }),
  };
  return { ...config, modeBarButtons: [[...config.modeBarButtons[0], svgButton]] };
}

// Returns the JSON at `url`, which is fetched once, or null if a later run has replaced it.
async function fetchBase(frame, url) {
  if (url === frame.base?.url) return frame.base.text;
  const response = await fetch(`.${url}`);
  if (!response.ok) return null;
  frame.base = { url, text: await response.text() };
  return frame.base.text;
}

// Parses the base on each call, since Plotly modifies it. See `_serialize_figure` in chart.py.
async function mergeWithBase(frame, url, overlays) {
  const base = JSON.parse(await fetchBase(frame, url));
  return base && { ...base, data: overlays.map((trace, index) => trace ?? base.data[index]) };
}

// Redraws only the `overlays` that are not null, in half the time that `Plotly.react` takes.
function moveOverlays(plot, overlays) {
  const traces = [...overlays.keys()].filter((index) => overlays[index]);
  const options = { transition: { duration: 0 }, frame: { duration: 0, redraw: false } };
  return Plotly.animate(plot, { data: overlays.filter(Boolean), traces }, options);
}

async function drawChart(frame) {
  const { data } = frame.component;
  const plot = frame.firstChild;
  const inlineFigure = JSON.parse(data.figure);
  const overlays = inlineFigure.data;
  const figure = data.base ? await mergeWithBase(frame, data.base, overlays) : inlineFigure;
  if (!figure || data !== frame.component.data) return; // a later run draws its own
  const width = (frame.renderedWidth = frame.clientWidth);
  const layout = {
    ...figure.layout,
    ...(width < NARROW_WIDTH && figure.layout.meta?.narrow),
    width: Math.max(width, data.minWidth),
    template: buildTemplate(frame),
    uirevision: "constant", // preserves the zoom and the selected tool
    selectionrevision: ++frame.renderCount, // clears the lasso outline
  };
  frame.style.minHeight = `${layout.height}px`;
  const fields = overlays.map((trace) => trace && [trace.name, Object.keys(trace)]);
  const previousKey = frame.baseKey;
  frame.baseKey = JSON.stringify([data.base, data.config, width, layout.template, fields]);
  if (data.base && frame.baseKey === previousKey && !plot.layout?.selections?.length) {
    return moveOverlays(plot, overlays);
  }
  const revision = figure.layout.meta?.revision ?? "";
  if (revision === frame.revision) return Plotly.react(plot, figure.data, layout, frame.config);
  frame.revision = revision; // `react` would keep the earlier ranges for "Reset axes"
  await Plotly.newPlot(plot, figure.data, layout, frame.config);
  addEventListeners(frame);
}

function emitEvent(frame, name, value) {
  if (frame.component.data.events.includes(name)) frame.component.setTriggerValue(name, value);
}

function emitZoomEvent(frame) {
  const { layout } = frame.firstChild;
  const renderedWindows = layout?.meta?.windows;
  const windows = renderedWindows?.map((_, panel) => {
    const number = panel ? panel + 1 : "";
    return [...layout[`xaxis${number}`].range, ...layout[`yaxis${number}`].range];
  });
  if (String(windows) !== String(renderedWindows)) emitEvent(frame, "zoom", { windows });
}

function addEventListeners(frame) {
  const plot = frame.firstChild;
  for (const name of ["relayout", "click", "selected"]) plot.removeAllListeners(`plotly_${name}`);
  plot.on("plotly_relayout", () => emitZoomEvent(frame));
  plot.on("plotly_click", ({ points: [point] }) => {
    const { x, y, customdata, curveNumber } = point;
    emitEvent(frame, "click", { x, y, customdata, trace: curveNumber });
  });
  plot.on("plotly_selected", (event) => {
    if (!event?.lassoPoints) return;
    const [axis, yAxis] = Object.keys(event.lassoPoints).sort();
    emitEvent(frame, "lasso", { axis, x: event.lassoPoints[axis], y: event.lassoPoints[yAxis] });
  });
}

export default async function (component) {
  const { parentElement, data } = component;
  let frame = parentElement.querySelector(".svae-chart");
  if (!frame) {
    frame = parentElement.appendChild(document.createElement("div"));
    Object.assign(frame, { className: "svae-chart", role: "figure", renderCount: 0 });
    frame.style.cssText = `overflow:auto hidden;min-height:${data.height}px`;
    frame.append(document.createElement("div"));
  }
  frame.component = component;
  frame.ariaLabel = data.alt;
  await import(new URL(data.plotly, location.href));
  const configKey = JSON.stringify(data.config); // a new config object forces a full redraw
  if (configKey !== frame.configKey) Object.assign(frame, { configKey, config: buildConfig(data) });
  await drawChart(frame);
  if (component === frame.component) emitZoomEvent(frame);
  if (!frame.resizeObserver) {
    frame.resizeObserver = new ResizeObserver(() => {
      if (frame.clientWidth && frame.clientWidth !== frame.renderedWidth) drawChart(frame);
    });
    frame.resizeObserver.observe(frame);
  }
  return () => {
    frame.resizeObserver.disconnect();
    Plotly.purge(frame.firstChild);
    frame.revision = frame.baseKey = frame.resizeObserver = undefined;
  };
}
