// What both pages do first: load an export and its tokenizer, and show how that goes.

import { Tokenizer } from "./node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs";

export const element = (id) => document.getElementById(id);

export function say(text, hasFailed = false) {
  element("status").textContent = text;
  element("status").classList.toggle("failed", hasFailed);
}

export async function open(folder) {
  const { load } = await import(`./${folder}/model.js`).catch(() => {
    throw new Error(`There is no export in ${folder}/ yet. This page's source says how to make it.`);
  });
  const onProgress = ({ loaded, total }) => {
    Object.assign(element("progress"), { value: loaded, max: total });
    say(loaded < total ? `Loading: ${Math.round(loaded / 1e6)} of ${Math.round(total / 1e6)} MB` : "Compiling…");
  };
  const json = async (file) => {
    const response = await fetch(`${folder}/${file}`);
    if (!response.ok) throw new Error(`${folder}/${file} is missing.`);
    return response.json();
  };
  const [model, vocabulary, config] = await Promise.all([
    load(`${folder}/`, { onProgress }), json("tokenizer.json"), json("tokenizer_config.json"),
  ]);
  element("progress").hidden = true;
  return { model, config, tokenizer: new Tokenizer(vocabulary, config) };
}

addEventListener("error", ({ error }) => say(error.message, true));
addEventListener("unhandledrejection", ({ reason }) => say(reason.message, true));
