// The server writes times in UTC. This shows them in the viewer's zone, and keeps clocks ticking.

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

const pad = (number, width = 2) => String(number).padStart(width, "0");
const day = (t) => `${t.getFullYear()}-${pad(t.getMonth() + 1)}-${pad(t.getDate())}`;
const clock = (t) => `${pad(t.getHours())}:${pad(t.getMinutes())}:${pad(t.getSeconds())}`;

function span(seconds) {
  const s = Math.max(0, Math.floor(seconds));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
  if (s < 86400) return `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min`;
  return `${Math.floor(s / 86400)} d ${Math.floor((s % 86400) / 3600)} h`;
}

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = { year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60, second: 1 };

function ago(time) {
  const seconds = (time - Date.now()) / 1000;
  if (seconds <= 0 && seconds > -60) return "just now";
  const unit = Object.keys(UNITS).find((name) => Math.abs(seconds) >= UNITS[name]) ?? "second";
  return relative.format(Math.trunc(seconds / UNITS[unit]), unit).replace(".", "");
}

const FORMATS = {
  full: (t) => `${day(t)} ${clock(t)}`,
  minute: (t) => clock(t).slice(0, 5),
  day: (t) => t.toLocaleDateString("en", { month: "short", day: "numeric" }),
  log: (t) => `${clock(t)}.${pad(t.getMilliseconds(), 3)}`,
  elapsed: (t) => span((Date.now() - t) / 1000),
  ago,
};

function show(element) {
  const time = new Date(element.dateTime);
  const text = FORMATS[element.dataset.format](time);
  if (element.textContent !== text) element.textContent = text;
  element.title ||= `${FORMATS.full(time)} ${zone}`;
}

export function localise(root) {
  root.querySelectorAll("time[data-format]").forEach(show);
  for (const element of root.querySelectorAll("[data-zone]")) {
    if (element.matches("input")) element.setAttribute("value", zone);
    else element.textContent = zone;
  }
  for (const fields of root.querySelectorAll("[data-instant]")) {
    if (fields.dataset.typedIn === zone) continue;
    const [date, time] = fields.children;
    const instant = new Date(fields.dataset.instant);
    date.setAttribute("value", day(instant));
    time.setAttribute("value", clock(instant).replace(/:00$/, ""));
  }
  for (const element of root.querySelectorAll("[data-title-time]")) {
    element.title = `${FORMATS.full(new Date(element.dataset.titleTime))}\n${element.title}`;
  }
}

setInterval(() => {
  if (document.hidden) return;
  document.querySelectorAll("time[data-format=ago], time[data-format=elapsed]").forEach(show);
}, 1000);
