// Whatever comes from the input reaches the page through textContent, and so stays text.
const getElement = (id) => document.getElementById(id);
const MAX_DISPLAYED_ROWS = 5000;
let submittedInput, submittedTimes; // the source of the displayed table
let inputVersion = 0; // increases with each change of the input

function setMessage(id, text) {
  getElement(id).textContent = text;
  getElement(id).hidden = !text;
}

async function postInput(body, format) {
  if (body.size > Number(getElement("form").dataset.limit)) {
    throw new Error("The input is over the size limit. Split it.");
  }
  const query = new URLSearchParams({ format, times: submittedTimes });
  const response = await fetch(`predict?${query}`, { method: "POST", body }).catch(() => {
    throw new Error("The server did not respond. Choose the file again, or ask whoever runs it.");
  });
  if (!response.ok) {
    const answer = await response.json().catch(() => ({}));
    throw new Error(answer.detail ?? `The server answered with status ${response.status}.`);
  }
  return response;
}

function createRow(tag, values) {
  const line = document.createElement("tr");
  for (const value of values) {
    line.appendChild(document.createElement(tag)).textContent = value;
  }
  return line;
}

function formatHeading(name) {
  if (name === "probability") return `Probability of ${getElement("form").dataset.positiveClass}`;
  if (name.startsWith("probability_")) return name.replace("probability_", "Probability of ");
  if (name.startsWith("survival_")) return name.replace("survival_", "Probability of survival to ");
  return name === "id" ? "ID" : name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}

function clearResults() {
  inputVersion += 1;
  getElement("results").hidden = true;
  getElement("predictions").tBodies[0].replaceChildren();
  setMessage("error", "");
}

function showPredictions(predictions) {
  const names = Object.keys(predictions[0]);
  const formatCell = (record, name) =>
    (typeof record[name] === "number" ? record[name].toFixed(3) : record[name]) ?? "NA";
  const shown = predictions.slice(0, MAX_DISPLAYED_ROWS);
  getElement("predictions").tHead.replaceChildren(createRow("th", names.map(formatHeading)));
  getElement("predictions").tBodies[0].replaceChildren(
    ...shown.map((record) => createRow("td", names.map((name) => formatCell(record, name)))),
  );
  const okCount = predictions.filter((record) => record.status === "ok").length;
  const count = `${predictions.length} row${predictions.length > 1 ? "s" : ""}, ${okCount} with a prediction.`;
  const rest = ` The first ${shown.length} are shown; the download has all.`;
  setMessage("count", count + (shown.length < predictions.length ? rest : ""));
  getElement("results").hidden = false;
}

async function runWithDisabledButton(button, work) {
  button.disabled = true;
  setMessage("error", "");
  const version = inputVersion;
  await work().catch((error) => version === inputVersion && setMessage("error", error.message));
  button.disabled = false;
}

// One input at a time, so that the scored input is unambiguous.
getElement("file").addEventListener("change", () => (getElement("text").value = ""));
getElement("text").addEventListener("input", () => (getElement("file").value = ""));

getElement("form").addEventListener("input", clearResults);

getElement("form").addEventListener("submit", (event) => {
  event.preventDefault();
  clearResults();
  const version = inputVersion;
  runWithDisabledButton(getElement("predict"), async () => {
    submittedInput = getElement("file").files[0] ?? new Blob([getElement("text").value]);
    submittedTimes = getElement("times")?.value.trim() ?? "";
    const response = await postInput(submittedInput, "json");
    const predictions = await response.json();
    if (version !== inputVersion) return;
    setMessage("warnings", JSON.parse(response.headers.get("Tbio-Warnings")).join(" "));
    showPredictions(predictions);
  });
});

getElement("download").addEventListener("click", () =>
  runWithDisabledButton(getElement("download"), async () => {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await (await postInput(submittedInput, "tsv")).blob());
    link.download = "predictions.tsv";
    link.click();
  }),
);
