// Makes a live element equal to a freshly rendered one by changing only what differs. Nodes stay
// in place, and with them scroll, focus, selection and whatever has been typed.

// Only the viewer and our scripts set these after the first paint.
const VIEWERS = new Set(["style", "open", "data-lit"]);

// Siblings of one kind pair off in order. So a notice that comes or goes disturbs no other part.
function kindOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const key = node.getAttribute("id") ?? node.dataset.key ?? node.classList[0] ?? "";
  return `${node.nodeName} ${key}`;
}

export function morph(live, fresh) {
  if (live.isEqualNode(fresh)) return;
  if (live.nodeType !== Node.ELEMENT_NODE) {
    live.nodeValue = fresh.nodeValue;
    return;
  }
  if (live.hasAttribute("data-keep")) return;
  for (const name of live.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !VIEWERS.has(name)) live.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (live.getAttribute(name) !== value && !VIEWERS.has(name)) live.setAttribute(name, value);
  }
  morphChildren(live, fresh);
}

function morphChildren(live, fresh) {
  const spare = Map.groupBy([...live.childNodes].reverse(), kindOf);
  const pairs = [...fresh.childNodes].map((next) => [spare.get(kindOf(next))?.pop(), next]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());

  let cursor = live.firstChild;
  for (const [match, next] of pairs) {
    // Moving an element would drop its scroll and focus, so text makes way for it, and comes back
    // when its own turn comes.
    while (match?.nodeType === Node.ELEMENT_NODE && cursor.nodeType !== Node.ELEMENT_NODE) {
      cursor = cursor.nextSibling;
      cursor.previousSibling.remove();
    }
    if (match && match === cursor) cursor = cursor.nextSibling;
    else live.insertBefore(match ?? next, cursor);
    if (match) morph(match, next);
  }
}
