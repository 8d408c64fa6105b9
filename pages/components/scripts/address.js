// Keeps the settings in the URL and the page links, and resends those that the server missed.
// See `synchronize_url` in frontend.py.
const PAGE_LINKS = "a[data-testid$=NavLink]";

function startTracking() {
  const tracker = { previous: null, draft: null };
  addEventListener("input", ({ target }) => {
    if (target.closest(".st-key-sentence")) tracker.draft = { input: target, text: target.value };
  }, true);
  for (const type of ["pointerover", "pointerdown", "focusin"]) { // before a new tab can open
    addEventListener(type, ({ target }) => {
      const link = target.closest?.(PAGE_LINKS);
      if (!link) return;
      link.search = new URLSearchParams({ ...tracker.previous.shared, ...getDraft(tracker) });
    }, true);
  }
  return tracker;
}

// Returns the typed sentence as a setting, unless the server has it or has replaced it.
function getDraft({ draft }) {
  return draft && draft.input.value === draft.text ? { sentence: draft.text } : {};
}

function findMissedSettings(tracker, data) {
  const { previous } = tracker;
  if (!previous) return {};
  const isSamePage = previous.page === data.page;
  if (previous.session === data.session) return isSamePage ? {} : getDraft(tracker);
  const draft = getDraft(tracker);
  const settings = isSamePage
    ? Object.fromEntries(new URLSearchParams(previous.query))
    : previous.shared;
  if ("sentence" in draft) delete settings.example;
  return { ...settings, ...draft };
}

export default function ({ data, setTriggerValue }) {
  const tracker = (window.svaeSettingsTracker ??= startTracking());
  if (tracker.draft?.text === data.shared.sentence) tracker.draft = null;
  const missed = findMissedSettings(tracker, data);
  const received = new URLSearchParams(data.query);
  if (tracker.previous?.page !== data.page) tracker.draft = null;
  tracker.previous = data;
  if (Object.entries(missed).some(([key, value]) => received.get(key) !== value)) {
    setTriggerValue("restore", String(new URLSearchParams(missed)));
  }
  // `st.query_params` would add a history entry for each change.
  history.replaceState(history.state, "", location.pathname + (data.query && `?${data.query}`));
  import(new URL(data.plotly, location.href)); // preload Plotly while the page script runs
}
