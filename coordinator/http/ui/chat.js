// The chat box, which is a client of OpenAI's routes like any other.

const CONTINUATION_TOKENS = 128;

let conversation = [];
let answering = null; // the AbortController of the answer under way

function offerModels(models) {
  const select = byId("model");
  const ids = models.filter((model) => model.is_listed && model.id).map((model) => model.id);
  if (JSON.stringify(ids) === JSON.stringify([...select.options].map((option) => option.value))) return;
  const chosen = select.value;
  select.replaceChildren(...ids.map((id) => new Option(id, id, false, id === chosen)));
}

// Yields the JSON of each server-sent event. A refusal or a failure is thrown.
async function* readEvents(response) {
  if (!response.ok) {
    const refusal = await response.json().catch(() => null);
    throw new Error(refusal?.error?.message ?? `the server answered with status ${response.status}`);
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("the connection ended before the answer did");
}

// Follows the end of the conversation, unless the reader has scrolled back.
function keepInView(change) {
  const turns = byId("turns");
  const isAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
  change();
  if (isAtEnd) turns.scrollTop = turns.scrollHeight;
}

// A server with --reasoning inline, or auto, may leave thoughts in the text, between their tags.
function splitThoughts(text) {
  const tagged = /^\s*<think>\s*(.*?)(?:<\/think>\s*(.*))?$/s.exec(text);
  return tagged ? [tagged[1], tagged[2] ?? ""] : ["", text];
}

function drawAnswer() {
  const [thoughts, text, note] = [element("p", "thoughts"), element("p", "text"), element("p", "faint note", "…")];
  const details = element("details", "", element("summary", "", "Thoughts"), thoughts);
  details.hidden = true;
  let [allThoughts, allText] = ["", ""];

  function add(moreThoughts, moreText) {
    const [tagged, spoken] = splitThoughts((allText += moreText));
    thoughts.textContent = (allThoughts += moreThoughts) + tagged;
    details.hidden = !thoughts.textContent;
    text.textContent = spoken;
  }
  return { node: element("div", "answered", details, text, note), text, note, add };
}

// Returns the line that sums up the answer.
async function streamAnswer(path, query, answer) {
  const body = JSON.stringify({
    ...query,
    model: byId("model").value,
    temperature: byId("temperature").valueAsNumber, // NaN if empty, which becomes null: the server's default
    stream: true,
    stream_options: { include_usage: true },
  });
  const began = performance.now();
  let [firstToken, tokens, finish] = [0, 0, ""];
  for await (const event of readEvents(await request(path, { method: "POST", body, signal: answering.signal }))) {
    const choice = event.choices[0];
    const [thoughts, text] = [choice?.delta?.reasoning_content ?? "", choice?.delta?.content ?? choice?.text ?? ""];
    if (thoughts || text) {
      firstToken ||= performance.now();
      keepInView(() => answer.add(thoughts, text));
    }
    tokens = event.usage?.completion_tokens ?? tokens;
    finish = choice?.finish_reason ?? finish;
  }
  const facts = [countText(tokens, "token")];
  if (firstToken) facts.push(`first after ${((firstToken - began) / 1000).toFixed(2)} s`);
  if (firstToken && tokens > 1)
    facts.push(`${numberText((1000 * (tokens - 1)) / Math.max(performance.now() - firstToken, 1))} tokens/s`);
  if (finish === "length") facts.push("cut off at the limit");
  return facts.join(" · ");
}

function setAnswering(controller) {
  answering = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
}

async function ask(content) {
  const isChat = byId("mode").value === "chat";
  const [earlier, question, answer] = [conversation, { role: "user", content }, drawAnswer()];
  byId("turns").append(element("p", "asked", content), answer.node);
  byId("turns").scrollTop = byId("turns").scrollHeight;
  setAnswering(new AbortController());
  let note;
  try {
    note = await (isChat
      ? streamAnswer("v1/chat/completions", { messages: [...earlier, question] }, answer)
      : streamAnswer("v1/completions", { prompt: content, max_tokens: CONTINUATION_TOKENS }, answer));
  } catch (error) {
    note = answering.signal.aborted ? "stopped" : error.message;
    answer.note.classList.toggle("problem", !answering.signal.aborted);
  }
  keepInView(() => (answer.note.textContent = note));
  if (isChat && answer.text.textContent) earlier.push(question, { role: "assistant", content: answer.text.textContent });
  setAnswering(null);
}

function clearChat() {
  answering?.abort();
  conversation = [];
  byId("turns").replaceChildren();
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = byId("message").value;
  if (answering || !content.trim()) return;
  byId("message").value = "";
  ask(content);
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => answering?.abort());
byId("clear").addEventListener("click", clearChat);
