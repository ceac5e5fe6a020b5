// Every page works without this. It adds search as you type, a transcript that grows as you scroll, and keys.

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

const content = one("#content");
const form = one("form");
const field = form.elements.q;

async function fetchPage(address) {
  const response = await fetch(address);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Search. The hits take the page's place, and it comes back when the field is emptied.

const start = { address: location.href, title: document.title, nodes: [...content.childNodes], scroll: 0 };
const opensOnSearch = location.pathname === "/search";
const searchAddress = () => `/search?${new URLSearchParams(new FormData(form))}`;
const showsStart = () => start.nodes[0].isConnected;
let shownSearch = opensOnSearch ? searchAddress() : null;
let searching = Promise.resolve();

// One request at a time, for whatever the field says by then.
function search() {
  searching = searching.then(showHits).catch(() => {
    shownSearch = null;
    const notice = { className: "empty", textContent: "The viewer has stopped. Run strands-pond ui again." };
    content.replaceChildren(Object.assign(document.createElement("p"), notice));
  });
  return searching;
}

async function showHits() {
  const address = field.value.trim() || opensOnSearch ? searchAddress() : null;
  if (address === shownSearch) return;
  shownSearch = address;
  if (!address) {
    showStart();
    return history.replaceState(null, "", start.address);
  }
  form.ariaBusy = "true";
  const page = await fetchPage(address).finally(() => (form.ariaBusy = "false"));
  if (shownSearch !== address) return;
  if (showsStart()) start.scroll = scrollY;
  // With the search in the address, Back from a hit comes to the hits again.
  history[location.pathname === "/search" ? "replaceState" : "pushState"](null, "", address);
  document.title = page.title;
  content.replaceChildren(...one("#content", page).childNodes);
  scrollTo(0, 0);
}

function showStart() {
  if (showsStart()) return;
  document.title = start.title;
  content.replaceChildren(...start.nodes);
  scrollTo(0, start.scroll);
}

form.addEventListener("input", search);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  search().then(() => one(".hit")?.focus());
});
addEventListener("popstate", () => {
  if ((location.pathname === "/search") === (shownSearch !== null)) return;
  if (opensOnSearch || shownSearch === null) return location.reload();
  field.value = "";
  shownSearch = null;
  showStart();
});

// The transcript

const transcript = one("#transcript");
const unfold = one("#unfold");

// A page can end in the middle of a turn, or of a subagent's work. The two halves become one.
function join(earlier, later) {
  const [last, first] = [earlier.lastElementChild, later.firstElementChild];
  if (last?.dataset.speaker && last.dataset.speaker === first?.dataset.speaker) {
    if (first.open) last.open = true;
    join(one(":scope > .steps", last), one(":scope > .steps", first));
    first.remove();
  }
  earlier.append(...later.children);
}

const edges = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => extend(entry.target)),
  { rootMargin: "800px" },
);

const watchEdges = (within) => all(".more", within).forEach((link) => edges.observe(link));

// The link is at an end of the transcript, or of a subagent that is a session of its own.
async function extend(link) {
  edges.unobserve(link);
  const page = await fetchPage(link.href);
  const [added, next] = [one("#transcript", page), one(`main > .more[rel=${link.rel}]`, page)];
  if (!added) return;
  if (unfold.ariaPressed === "true") all(".fold", added).forEach((fold) => (fold.open = true));
  watchEdges(added);
  const [height, top, focused] = [document.body.scrollHeight, scrollY, document.activeElement];
  const steps = one(":scope > .steps", link.parentElement);
  if (next) link.href = next.getAttribute("href");
  else link.remove();
  if (link.rel === "next") {
    join(steps, added);
  } else {
    join(added, transcript);
    transcript.append(...added.children);
    focused.focus({ preventScroll: true });
    scrollTo(0, top + document.body.scrollHeight - height);
  }
  markWords();
  if (next) edges.observe(link);
}

// Marks what a search found in the message that it led to, and gives where.
function markWords() {
  const words = new URL(start.address).searchParams.get("mark")?.split(" ").filter(Boolean) ?? [];
  const ranges = [];
  for (const target of words.length ? all(".target", transcript) : []) {
    const texts = document.createTreeWalker(target, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode()) && ranges.length < 500; ) {
      for (const word of words) {
        for (let at = -1; (at = text.data.indexOf(word, at + 1)) >= 0; ) {
          const range = new Range();
          range.setStart(text, at);
          range.setEnd(text, at + word.length);
          ranges.push(range);
        }
      }
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges));
  return ranges;
}

function showTarget() {
  const [target, [found]] = [one(".target"), markWords()];
  if (!target || performance.getEntriesByType("navigation")[0]?.type !== "navigate") return;
  target.scrollIntoView({ block: target.offsetHeight < innerHeight / 2 ? "center" : "start" });
  if (found && found.getBoundingClientRect().bottom > innerHeight - 40) {
    found.startContainer.parentElement.scrollIntoView({ block: "center" });
    scrollBy(0, found.getBoundingClientRect().top - innerHeight / 2);
  }
}

if (transcript) {
  // By then the browser has scrolled to the address's own anchor.
  addEventListener("load", () =>
    requestAnimationFrame(() => {
      showTarget();
      watchEdges(transcript.parentElement);
    }),
  );
  // Far down a transcript, the bar says which session it is.
  new IntersectionObserver((entries) => {
    const { target, isIntersecting } = entries.at(-1);
    one(".here").textContent = isIntersecting || !target.isConnected ? "" : target.textContent;
  }).observe(one("h1"));
  unfold.addEventListener("click", () => {
    const open = unfold.ariaPressed !== "true";
    unfold.ariaPressed = String(open);
    all(".fold").forEach((fold) => (fold.open = open));
  });
}

const [client, command, copy] = [one("#client"), one("#command"), one("#copy")];
client?.addEventListener("change", () => (command.textContent = client.value));
copy?.addEventListener("click", async () => {
  getSelection().selectAllChildren(command);
  await navigator.clipboard.writeText(command.textContent);
  copy.textContent = "Copied";
  setTimeout(() => (copy.textContent = "Copy"), 1500);
});

// Keys

const STOPS = ".row, .step:not(:has(> .fold)), .fold > summary, .more";

// It goes on from the focus, or from the top of the window once the focus has been scrolled away.
function move(selector, direction) {
  const [focused, top] = [document.activeElement, one(".bar").offsetHeight];
  const box = focused.getBoundingClientRect();
  const hasPlace = focused !== content && content.contains(focused) && box.bottom > top && box.top < innerHeight;
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const isNext = (stop) =>
    hasPlace ? focused.compareDocumentPosition(stop) & side : (stop.getBoundingClientRect().top - top) * direction > 0;
  const stops = direction > 0 ? all(selector) : all(selector).reverse();
  const stop = stops.find((stop) => isNext(stop) && stop.checkVisibility());
  if (!stop) return false;
  if (stop.tabIndex < 0) stop.tabIndex = -1;
  stop.focus({ preventScroll: true });
  stop.scrollIntoView({ block: selector === STOPS ? "nearest" : "start" });
  return true;
}

function leaveSearch() {
  field.value = "";
  field.blur();
  search();
}

const press = (shortcut) => () => one(`[aria-keyshortcuts="${shortcut}"]`)?.click();
const KEYS = {
  "/": () => (field.focus(), field.select()),
  j: () => move(STOPS, 1),
  k: () => move(STOPS, -1),
  n: () => move("#transcript > .user .step:first-child, .more", 1),
  p: () => move("#transcript > .user .step:first-child, .more", -1),
  e: press("e"),
  c: press("c"),
  g: press("g"),
  G: press("Shift+G"),
  Escape: leaveSearch,
};
const LIST_KEYS = { ArrowDown: KEYS.j, ArrowUp: () => KEYS.k() || field.focus() };
const FIELD_KEYS = { ArrowDown: () => search().then(KEYS.j), Escape: leaveSearch };

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.matches("select")) return;
  const keys = event.target === field ? FIELD_KEYS : { ...KEYS, ...(event.target.matches(".row") && LIST_KEYS) };
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});
