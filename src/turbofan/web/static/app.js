import "./forms.js";
import "./live.js";
import { localise } from "./time.js";

localise(document);

// In a narrow window, the newest runs are the ones to see.
document.querySelector(".grid")?.parentElement.scrollTo({ left: Number.MAX_SAFE_INTEGER });

document.querySelector("#theme").addEventListener("click", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
});

document.querySelector("#menu").addEventListener("click", ({ currentTarget: button }) => {
  button.ariaExpanded = String(button.ariaExpanded !== "true");
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("main input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    search.select();
  }
});

// Tab stops only at the grid's newest run, and the arrow keys reach the other cells.
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
document.addEventListener("keydown", (event) => {
  const cell = event.target.closest(".grid td, .grid th");
  if (!cell || event.altKey || !(event.key in STEPS)) return;
  event.preventDefault();
  const { rows } = cell.closest("table");
  const [down, right] = STEPS[event.key];
  let [row, column, next] = [cell.parentElement.rowIndex, cell.cellIndex];
  do next = rows[(row += down)]?.cells[(column += right)];
  while (next && !next.querySelector("a"));
  next?.querySelector("a").focus();
});
