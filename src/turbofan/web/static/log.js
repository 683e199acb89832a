// Follows a log as it grows, and fetches earlier lines on demand. The page holds a window of the
// log as a list of pieces, each of which knows the bytes that it was read from.

import { parse, report, request } from "./page.js";

const POLL_MS = 500;
const SLOWEST_POLL_MS = 3000;
// Callbacks write to the log after the task's state is final.
const READS_AFTER_THE_END = 8;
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
    if (!first.isConnected) continue;
    const fromBottom = log.scrollHeight - log.scrollTop;
    first.before(piece);
    log.scrollTop = log.scrollHeight - fromBottom;
  }
  describe(log);
}

// Returns whether the log has grown.
async function extend(log) {
  const last = [...pieces(log)].at(-1);
  const piece = await read(log, `after=${last.dataset.end}`);
  if (piece.dataset.end === last.dataset.end) return false;
  // A task can write faster than anyone reads, so a viewer at the end skips to the end.
  const flooded = "more" in piece.dataset && piece.children.length > 0 && atBottom(log);
  const tail = flooded && (await read(log, "before="));
  const pinned = atBottom(log);
  if (tail && pinned) {
    pieces(log).forEach((old) => old.remove());
    log.querySelector(".earlier").after(tail);
  } else if (piece.children.length) last.after(piece);
  else last.dataset.end = piece.dataset.end;
  while (pinned && pieces(log).length > 1 && lineCount(log) > MOST_LINES) pieces(log)[0].remove();
  describe(log);
  if (pinned) log.scrollTop = log.scrollHeight;
  return true;
}

async function follow(log) {
  let grewAt = Date.now();
  let lastReads = READS_AFTER_THE_END;
  while (log.isConnected) {
    if ("growing" in log.parentElement.dataset) lastReads = READS_AFTER_THE_END;
    const resting = document.hidden || (!atBottom(log) && lineCount(log) > MOST_LINES);
    if (lastReads && !resting) {
      // The lamp already says when the server is away, and the next round tries again.
      const grew = await extend(log).catch(() => undefined);
      if (grew) grewAt = Date.now();
      if (grew === false) lastReads -= 1;
    }
    await pause(Math.min(POLL_MS + (Date.now() - grewAt) / 10, SLOWEST_POLL_MS));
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
