// Draws each figure from its Vega-Lite specification. Data is only ever inserted as text nodes.
const tooltip = document.getElementById("tooltip");
const embeddedViews = new Map();

function showTooltip(_handler, event, _item, text) {
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  const { clientX, clientY } = event.changedTouches?.[0] ?? event;
  const fitsBelow = clientY + 14 + tooltip.offsetHeight <= innerHeight;
  tooltip.style.left = `${Math.max(4, Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${fitsBelow ? clientY + 14 : clientY - tooltip.offsetHeight - 8}px`;
}

// Sets the number of legend columns that fit in `width` pixels, estimating 7 pixels per character.
function fitLegend(color, width) {
  const labelLength = Math.min(36, Math.max(...color.scale.domain.map((label) => label.length)));
  const columns = Math.max(1, Math.floor((width - 60) / (labelLength * 7 + 32)));
  color.legend = { ...color.legend, columns };
}

async function drawFigure(figure) {
  const container = figure.querySelector(".chart");
  const width = container.clientWidth;
  if (container.dataset.width === String(width)) return;
  const spec = JSON.parse(figure.querySelector(":scope > script").textContent);
  Object.assign(spec, { width, autosize: { type: "fit-x", contains: "padding" }, background: null });
  spec.config.axis.labelLimit = Math.min(260, width * 0.4);
  for (const { encoding } of spec.layer) {
    if (encoding.color && encoding.color.legend !== null) fitLegend(encoding.color, width);
  }
  embeddedViews.get(figure)?.finalize();
  const options = { mode: "vega-lite", renderer: "svg", actions: false, tooltip: showTooltip };
  embeddedViews.set(figure, await vegaEmbed(container, spec, options));
  container.dataset.width = width;
}

async function drawFigures() {
  for (const figure of document.querySelectorAll("figure")) await drawFigure(figure);
  document.body.dataset.drawn = ""; // Lets a headless browser wait for the charts.
}

let resizeTimer;
addEventListener("resize", () => {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(drawFigures, 200);
});
addEventListener("scroll", () => (tooltip.hidden = true));
drawFigures();
