// What the server has saved, and the changes that are on their way there.

export const store = {
  state: null, // the server's latest
  pending: [], // lists of {row, seen, label}, oldest first
  onChange: () => {},
  onConflict: () => {},
  onFailure: async () => {}, // resolves when the person wants another try
};

let queue = Promise.resolve();

export async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body ? post : {}).catch(() => {
    throw new Error("clipsel is no longer running. What was saved is in the answers file");
  });
  if (!response.ok) throw new Error(response.status == 409 ? await response.text() : response.statusText);
  return response.json();
}

// Steps run one at a time, so that no old state can overtake a newer one.
function inTurn(step) {
  const result = queue.then(step);
  queue = result.catch(() => {});
  return result;
}

export function load(path, body) {
  return inTurn(async () => {
    store.state = await call(path, body);
    store.onChange();
  });
}

export function labelOf(row) {
  const change = store.pending.flat().findLast((each) => each.row == row);
  return change ? change.label : (store.state.labels[row] ?? "");
}

// A save that fails holds up all later steps, until it succeeds. Resolves to whether all was taken.
export function save(changes) {
  store.pending.push(changes);
  store.onChange();
  return inTurn(async () => {
    let state = null;
    while (!state) state = await call("save", changes).catch((error) => store.onFailure(error));
    store.state = state;
    store.pending.shift();
    store.onChange();
    if (state.conflicts.length) store.onConflict(state.conflicts);
    return !state.conflicts.length;
  });
}

addEventListener("beforeunload", (event) => store.pending.length && event.preventDefault());
