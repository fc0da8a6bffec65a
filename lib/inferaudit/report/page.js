// Makes a page explorable. Users' text is only ever set as textContent.
"use strict";
document.documentElement.classList.add("scripted");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const make = (tag, text = "") => Object.assign(document.createElement(tag), { textContent: text });

// Commands

for (const button of all(".command button")) {
  button.addEventListener("click", async () => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    await navigator.clipboard?.writeText(command.textContent).then(() => (button.textContent = "Copied"), () => {});
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

// Choices

for (const choice of all(".choice")) {
  const select = choice.querySelector("select");
  const show = () => all(":scope > .option", choice).forEach((option, n) => (option.hidden = n !== select.selectedIndex));
  select.addEventListener("change", show);
  show();
}

// Tables

const UNITS = { ms: 1e-3, s: 1, min: 60, h: 3600, kB: 1e3, MB: 1e6, GB: 1e9, TB: 1e12, million: 1e6 };

function sortKey(cell) {
  const found = /^[^\d+-]{0,6}([+-]?[\d,]*\.?\d+(?:e[+-]?\d+)?) ?([a-zA-Z]*)/.exec(cell.textContent);
  if (!cell.classList.contains("number")) return cell.textContent;
  return found ? Number(found[1].replaceAll(",", "")) * (Object.hasOwn(UNITS, found[2]) ? UNITS[found[2]] : 1) : null;
}

function sortBy(table, header) {
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  all("th", table).forEach((other) => other.removeAttribute("aria-sort"));
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  const names = new Intl.Collator(undefined, { numeric: true });
  const keyed = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[header.cellIndex]), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null); // what is unknown comes last either way
    return direction * (typeof a === "number" ? a - b : names.compare(a, b));
  });
  table.tBodies[0].append(...keyed.map(([, row]) => row));
}

// A number that the edge cuts would read as another, so its cell is blank until its column is whole.
function markCutColumns(box) {
  const scroller = box.querySelector(".scroll");
  const edges = scroller.getBoundingClientRect();
  box.classList.toggle("overflows", scroller.scrollWidth > scroller.clientWidth + 1);
  const headers = all("th", box).map((header) => [header, header.getBoundingClientRect()]);
  for (const [header, { left, right }] of headers) {
    const isOutside = left < edges.left - 1 || right > edges.left + scroller.clientWidth + 1;
    const isCut = isOutside && right - left < scroller.clientWidth;
    if (isCut === header.classList.contains("cut")) continue;
    for (const row of box.querySelector("table").rows) {
      const cell = row.cells[header.cellIndex];
      if (cell === header || /\d/.test(cell.textContent)) cell.classList.toggle("cut", isCut);
    }
  }
}

for (const box of all(".table")) {
  const table = box.querySelector("table");
  all("th", table).forEach((header) => header.addEventListener("click", () => sortBy(table, header)));
  box.querySelector("input")?.addEventListener("input", ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/);
    for (const row of table.tBodies[0].rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    markCutColumns(box);
  });
  box.querySelector(".scroll").addEventListener("scroll", () => markCutColumns(box));
  new ResizeObserver(() => requestAnimationFrame(() => markCutColumns(box))).observe(box);
}

// Charts

const tooltip = document.getElementById("tooltip");

function showTooltip(_handler, event, item) {
  const datum = item?.datum;
  tooltip.hidden = !datum?.tip || event.type.endsWith("out");
  if (tooltip.hidden) return;
  tooltip.replaceChildren(make("strong", datum.series), ...datum.tip.map(([name, value]) => make("div", `${name}: ${value}`)));
  const place = (pointer, size, room) => `${Math.max(4, pointer + 14 + size < room ? pointer + 14 : pointer - 14 - size)}px`;
  tooltip.style.left = place(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = place(event.clientY, tooltip.offsetHeight, innerHeight);
}

async function draw(panel, hiddenNames) {
  const spec = JSON.parse(panel.dataset.spec);
  const axisRoom = Math.min(Math.max(48, 8 * spec.usermeta.longest_name), 240, 0.4 * panel.clientWidth);
  spec.config.axisY = { minExtent: 48, labelLimit: axisRoom };
  for (const view of spec.vconcat) view.width = Math.floor(panel.clientWidth - axisRoom - 60);
  spec.params[0].value = hiddenNames();
  panel.drawn?.finalize();
  // `ast` interprets Vega's expressions, so the page needs no eval.
  panel.drawn = await vegaEmbed(panel, spec, { mode: "vega-lite", renderer: "svg", actions: false, ast: true, tooltip: showTooltip });
  panel.drawn.view.logLevel(1); // errors only: a hidden series would get a warning that it is empty
}

for (const figure of all("figure")) {
  const [keys, panels] = [all(".legend button", figure), all(".panel", figure)];
  const hiddenNames = () => keys.filter((key) => key.ariaPressed === "false").map((key) => key.textContent);
  for (const key of keys) {
    key.addEventListener("click", () => {
      key.ariaPressed = String(key.ariaPressed === "false");
      panels.forEach((panel) => panel.drawn?.view.signal("hidden", hiddenNames()).runAsync());
    });
  }
  for (const panel of panels) {
    let drawnWidth = 0; // a panel in an option that is not chosen has no width, and waits
    new ResizeObserver(() => {
      if (!panel.clientWidth || panel.clientWidth === drawnWidth) return;
      drawnWidth = panel.clientWidth;
      setTimeout(() => draw(panel, hiddenNames));
    }).observe(panel);
  }
}
