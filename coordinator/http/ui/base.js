// What the other scripts share. The build joins them all, in the order of coordinator/CMakeLists.txt.
"use strict";

const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, so nothing that a model or a host is called can be markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function showState(pill, state, text = state) {
  pill.dataset.state = state;
  if (pill.textContent !== text) pill.textContent = text;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return [...groups];
}

const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);
const largest = (items, valueOf) => items.reduce((most, item) => Math.max(most, valueOf(item)), 0);

const numberText = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const countText = (count, noun) => `${numberText(count)} ${noun}${count === 1 ? "" : "s"}`;
const percentText = (share) => `${Math.round(100 * share)}%`;

function sizeText(bytes) {
  const units = ["bytes", "KiB", "MiB", "GiB", "TiB"];
  const unit = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${numberText(bytes / 1024 ** unit)} ${units[unit]}`;
}

// The API key lasts as long as the tab, and travels only in a header.
const KEY_ITEM = "llm-cluster key";

function request(path, options) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const headers = { "Content-Type": "application/json", ...(key && { "x-api-key": key }) };
  return fetch(path, { ...options, headers, cache: "no-store", redirect: "error" });
}
