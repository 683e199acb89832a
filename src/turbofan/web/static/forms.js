// Every form is a page of its own. This opens it over the present page instead, sends it without
// a reload, and applies filters as they are typed.

import { morph } from "./morph.js";
import { SignedOut, parse, refresh, report, request, toast } from "./page.js";

const TYPING_PAUSE_MS = 250;
const dialog = document.querySelector("#dialog");
const fieldsOf = (form, submitter) => new URLSearchParams(new FormData(form, submitter));
// A refusal by a proxy, or of a form that is too large, is not one of our pages.
const problemIn = (page) =>
  (page.querySelector("[data-problem]") ?? page.body).textContent.slice(0, 500);
const reveal = (field) => field.closest("details")?.setAttribute("open", "");
const isPlain = (event) => !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);

const open = async (url) => show(await parse(await request(url)));

function show(page) {
  const sheet = page.querySelector(".sheet");
  if (!sheet) return toast(problemIn(page), "bad");
  dialog.replaceChildren(sheet);
  if (!dialog.open) dialog.showModal();
  focusFirst(sheet);
}

function focusFirst(sheet) {
  const field = ".body > .field [name]:not([readonly], [type=hidden])";
  const first = sheet.querySelector("[autofocus]") ?? sheet.querySelector(field);
  (first ?? sheet.querySelector("footer > *")).focus();
  // What cannot be changed is there to be copied.
  if (first?.readOnly) first.select();
}

async function send(form, submitter) {
  const body = fieldsOf(form, submitter);
  const response = await request(form.getAttribute("action"), { method: "POST", body });
  const destination = response.headers.get("Location");
  if (destination) {
    const floating = dialog.contains(form);
    const stays = floating ? "done" in form.dataset : !form.matches(".sheet");
    // The form stays busy while the next page loads, so it cannot be sent twice.
    if (!stays) return new Promise(() => location.assign(destination));
    dialog.close();
    document.querySelector("#bulk")?.reset();
    if (form.dataset.done) toast(form.dataset.done);
    // An earlier try would show nothing of the change.
    const address = new URL(location);
    address.searchParams.delete("try_number");
    history.replaceState(null, "", address);
    return refresh();
  }
  const page = await parse(response);
  // A switch or a button may be answered with a question.
  if (!form.matches(".sheet")) return show(page);
  const sheet = page.querySelector(".sheet");
  if (!sheet) return toast(problemIn(page), "bad");
  // What was typed stays in the fields, so the server never has to send a password back.
  morph(form, sheet);
  if (!form.contains(document.activeElement)) focusFirst(form);
  // The answer is a result and no longer a question, so the page behind it has changed.
  if ("native" in form.dataset && dialog.contains(form)) return refresh();
  const wrong = form.querySelector("[aria-invalid=true]");
  if (!wrong) return form.querySelector("[role=alert]")?.scrollIntoView({ block: "nearest" });
  reveal(wrong);
  wrong.focus();
}

// A form that shows what it will touch asks again when an option changes, and cannot be sent
// until the answer is on screen.
async function preview(form) {
  const query = fieldsOf(form);
  query.delete("csrf");
  const asked = (form.asked = `${form.dataset.preview}?${query}`);
  form.ariaBusy = "true";
  delete form.dataset.unanswered;
  const page = await request(asked).then(parse).catch(() => undefined);
  if (form.asked !== asked) return;
  const sheet = page?.querySelector(".sheet");
  if (sheet) return morph(form, sheet);
  form.dataset.unanswered = "";
  form.querySelector(".unanswered").scrollIntoView({ block: "nearest" });
  if (page) toast(problemIn(page), "bad");
}

function filter(form) {
  const query = [...fieldsOf(form)].filter(([, value]) => value);
  const onlyZone = query.every(([name]) => name === "zone");
  const search = onlyZone ? "" : `?${new URLSearchParams(query)}`;
  history.replaceState(null, "", location.pathname + search);
  return refresh();
}

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-retry]")) return preview(event.target.form).catch(report);
  const link = event.target.closest("a");
  if (!link || !isPlain(event)) return;
  const url = link.getAttribute("href");
  if ("dialog" in link.dataset) {
    event.preventDefault();
    link.ariaBusy = "true";
    open(url)
      .catch((error) => (error instanceof SignedOut ? location.assign(url) : report(error)))
      .finally(() => (link.ariaBusy = null));
  } else if ("close" in link.dataset && dialog.contains(link)) {
    event.preventDefault();
    dialog.close();
  } else if ("inPlace" in link.dataset) {
    event.preventDefault();
    history.replaceState(null, "", url);
    refresh().catch(report);
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if ("native" in form.dataset) return;
  event.preventDefault();
  if (form.matches(".filters")) return filter(form).catch(report);
  if (form.ariaBusy) return;
  if ("opensDialog" in form.dataset) {
    return open(`${form.getAttribute("action")}?${fieldsOf(form, event.submitter)}`).catch(report);
  }
  form.ariaBusy = "true";
  send(form, event.submitter)
    .catch(report)
    .finally(() => (form.ariaBusy = null));
});

let typing;
document.addEventListener("input", ({ target }) => {
  const form = target.form;
  if ("tickAll" in target.dataset) {
    for (const box of document.querySelectorAll("td.tick input")) box.checked = target.checked;
  }
  const apply = form?.matches(".filters") ? filter : form?.dataset.preview && preview;
  if (!apply) return;
  if (apply === preview) Object.assign(form, { ariaBusy: "true", asked: null });
  const pause = target.matches("select, [type=checkbox], [type=radio]") ? 0 : TYPING_PAUSE_MS;
  clearTimeout(typing);
  typing = setTimeout(() => apply(form).catch(report), pause);
});

// The browser itself refuses a date that is half typed, and has to be able to point at it.
document.addEventListener("invalid", ({ target }) => reveal(target), true);

dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());
