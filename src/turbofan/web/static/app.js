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
