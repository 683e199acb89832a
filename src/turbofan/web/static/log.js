// Follows a log as it grows, and fetches earlier lines on demand. The page holds a window of the
// log as a list of pieces, each of which knows the bytes that it was read from.

import { parse, report, request } from "./page.js";

const POLL_MS = 700;
const MOST_LINES = 5000;
const SCREENFUL = 200;

const adopted = new WeakSet();
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const lineCount = (log) => log.querySelectorAll(".line").length;
const atBottom = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 40;
const pieces = (log) => log.querySelectorAll(".piece");

async function read(log, where) {
  const response = await request(`${log.dataset.source}&${where}`);
  const piece = response.ok && (await parse(response)).querySelector(".piece");
  if (!piece) throw new Error(response.statusText);
  return piece;
}

function describe(log, searching = false) {
  const start = Number(pieces(log)[0].dataset.start);
  const button = log.querySelector(".earlier");
  button.hidden = start === 0;
  button.disabled = searching;
  button.textContent = searching
    ? `Searching, ${Math.ceil(start / 1e6)} MB to go…`
    : "Show earlier lines";
  log.querySelector(".nothing").hidden = start > 0 || lineCount(log) > 0;
}

// A search reads a bounded stretch at a time, so it may take many steps to find a screenful.
async function earlier(log, wanted) {
  while (log.isConnected && lineCount(log) < wanted) {
    const first = pieces(log)[0];
    if (first.dataset.start === "0") break;
    describe(log, true);
    const piece = await read(log, `before=${first.dataset.start}`);
    const fromBottom = log.scrollHeight - log.scrollTop;
    first.before(piece);
    log.scrollTop = log.scrollHeight - fromBottom;
  }
  describe(log);
}

async function follow(log) {
  // `growing` is read before the log is, so the last read comes after the last line.
  let quietSince = Date.now();
  while (log.isConnected) {
    const growing = "growing" in log.parentElement.dataset;
    const last = [...pieces(log)].at(-1);
    const resting = document.hidden || (!atBottom(log) && lineCount(log) > MOST_LINES);
    if (growing || resting) quietSince = Date.now();
    // Callbacks write to the log after the task's state is final.
    const wanted = !resting && Date.now() - quietSince < 5000;
    const piece = wanted && (await read(log, `after=${last.dataset.end}`).catch(() => null));
    if (piece && piece.dataset.end !== last.dataset.end) {
      const pinned = atBottom(log);
      quietSince = Date.now();
      if (piece.children.length) last.after(piece);
      else last.dataset.end = piece.dataset.end;
      while (pinned && pieces(log).length > 1 && lineCount(log) > MOST_LINES) pieces(log)[0].remove();
      describe(log);
      if (pinned) log.scrollTop = log.scrollHeight;
    }
    await pause(piece && "more" in piece.dataset ? 50 : POLL_MS);
  }
}

function adopt() {
  const log = document.querySelector(".log");
  if (!log || adopted.has(log)) return;
  adopted.add(log);
  log.scrollTop = log.scrollHeight;
  const fetchEarlier = (wanted) =>
    earlier(log, wanted).catch((error) => {
      describe(log);
      report(error);
    });
  log.querySelector(".earlier").onclick = () => fetchEarlier(lineCount(log) + SCREENFUL);
  fetchEarlier(SCREENFUL);
  follow(log);
}

document.addEventListener("refreshed", adopt);
adopt();
