// What both pages do first: load an export and its tokenizer, and show how that goes.

import { Tokenizer } from "./node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs";

export const element = (id) => document.getElementById(id);

export function say(text, hasFailed = false) {
  element("status").textContent = text;
  element("status").classList.toggle("failed", hasFailed);
}

export async function json(file, ifMissing) {
  const response = await fetch(file);
  if (!response.ok && !ifMissing) throw new Error(`${file} is missing.`);
  return response.ok ? response.json() : ifMissing;
}

export async function open(folder) {
  const { load } = await import(`./${folder}/model.js`).catch(() => {
    throw new Error(`There is no export in ${folder}/ yet. This page's source says how to make it.`);
  });
  const onProgress = ({ loaded, total }) => {
    Object.assign(element("progress"), { value: loaded, max: total });
    say(`Loading: ${Math.floor((100 * loaded) / total)}%`);
  };
  const [model, vocabulary, newer, older] = await Promise.all([
    load(`${folder}/`, { onProgress }),
    json(`${folder}/tokenizer.json`),
    json(`${folder}/tokenizer_config.json`),
    json(`${folder}/special_tokens_map.json`, {}),
  ]);
  // As in transformers, the older file wins unless the config lists its added tokens.
  const config = newer.added_tokens_decoder ? { ...older, ...newer } : { ...newer, ...older };
  element("progress").hidden = true;
  return { model, config, tokenizer: new Tokenizer(vocabulary, config) };
}

addEventListener("error", ({ error }) => say(error.message, true));
addEventListener("unhandledrejection", ({ reason }) => say(reason.message, true));
