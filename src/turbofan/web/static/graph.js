// Zooming and dragging the graph, and lighting up the edges of the box under the pointer.

// Smaller text is hard to read, so a wider graph scrolls.
const SMALLEST_FIT = 0.85;
const view = () => document.querySelector(".graph-view");
let scale, drawn;

function zoomTo(next, x, y) {
  const frame = view();
  const svg = frame.firstElementChild;
  x ??= frame.clientWidth / 2;
  y ??= frame.clientHeight / 2;
  next = Math.min(2, Math.max(0.02, next));
  const ratio = next / (scale ?? next);
  const [left, top] = [(frame.scrollLeft + x) * ratio - x, (frame.scrollTop + y) * ratio - y];
  scale = next;
  svg.style.width = `${svg.viewBox.baseVal.width * scale}px`;
  frame.scrollTo(left, top);
}

function fitted(both) {
  const frame = view();
  const { width, height } = frame.firstElementChild.viewBox.baseVal;
  return Math.min(1, (frame.clientWidth - 2) / width, both ? (Math.min(frame.clientHeight, innerHeight) - 2) / height : 1);
}

function settle() {
  if (!view()) return;
  const shape = view().firstElementChild.getAttribute("viewBox");
  if (shape === drawn) return zoomTo(scale);
  drawn = shape;
  zoomTo(Math.max(SMALLEST_FIT, fitted(false)));
  // A wide fan-out puts the first task far down.
  const first = view().querySelector(".node")?.getBoundingClientRect();
  const frame = view().getBoundingClientRect();
  if (first?.bottom > frame.bottom) view().scrollTop = first.top - frame.top - frame.height / 2;
  if (first?.right > frame.right) view().scrollLeft = first.left - frame.left - 20;
}

document.addEventListener("click", ({ target }) => {
  const how = target.closest("[data-zoom]")?.dataset.zoom;
  if (how) zoomTo(how === "fit" ? fitted(true) : scale * Number(how));
});

view().addEventListener(
  "wheel",
  (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = view().getBoundingClientRect();
    zoomTo(scale * 0.997 ** event.deltaY, event.clientX - left, event.clientY - top);
  },
  { passive: false },
);

view().addEventListener("pointerdown", (event) => {
  const onCanvas = event.target.closest("svg") && !event.target.closest("a");
  if (event.pointerType === "mouse" && onCanvas) view().setPointerCapture(event.pointerId);
});

view().addEventListener("pointermove", (event) => {
  if (view().hasPointerCapture(event.pointerId)) view().scrollBy(-event.movementX, -event.movementY);
});

function light({ target }) {
  const id = target.closest(".node")?.dataset.key;
  view().querySelectorAll("[data-lit]").forEach((edge) => delete edge.dataset.lit);
  if (id === undefined) return;
  const name = CSS.escape(id);
  const edges = view().querySelectorAll(`[data-from="${name}"], [data-to="${name}"]`);
  edges.forEach((edge) => (edge.dataset.lit = ""));
}

view().addEventListener("pointerover", light);
view().addEventListener("focusin", light);
document.addEventListener("refreshed", settle);
settle();
