// Fetches an export's files, checks them against their hashes, and keeps them for the next visit.

import { keyOf } from "./cache.js";

export async function get(url, init) {
  const response = await fetch(url, init).catch((error) => {
    init.signal?.throwIfAborted();
    throw new Error(`could not fetch ${url} (${error.message}); it must be served over HTTP`);
  });
  const { ok, status } = response;
  if (!ok) throw Object.assign(new Error(`could not fetch ${url}: HTTP ${status}`), { status });
  return response;
}

export async function sha256Of(content) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

const isIntact = async ({ bytes, sha256 }, content) => (sha256 ? sha256 === (await sha256Of(content)) : content.length >= bytes);

// It is silent until the total is known, which takes the target's programs.
export class Progress {
  #state = { loaded: 0, total: Infinity, downloaded: 0 };
  #listener;
  #signal;

  constructor(listener, signal) {
    this.#listener = listener;
    this.#signal = signal;
  }

  expect(more) {
    this.#state.total = this.#state.loaded + more;
    this.add(0);
  }

  add(bytes, isDownload) {
    const state = this.#state;
    this.#signal.throwIfAborted();
    state.loaded = Math.min(state.loaded + bytes, state.total);
    if (isDownload) state.downloaded += bytes;
    if (state.total < Infinity) this.#listener?.({ ...state });
  }
}

export class Files {
  #cache;
  #progress;
  #signal;

  constructor(cache, progress, signal) {
    this.#cache = cache;
    this.#progress = progress;
    this.#signal = signal;
  }

  async read(entry, locate) {
    const cache = entry.sha256 && this.#cache, key = cache && keyOf(entry);
    const keep = (content) => cache?.put(key, new Response(content)).catch(() => {});
    // An earlier module may have it in a cache of its own.
    for (const place of cache ? [cache, caches] : []) {
      const kept = await place.match(key).then(async (response) => new Uint8Array(await response.arrayBuffer())).catch(() => null);
      if (kept && (await isIntact(entry, kept))) {
        this.#progress.add(kept.length);
        if (place !== cache) await keep(kept);
        return kept;
      }
    }
    const url = locate(entry.file);
    // The browser's own cache would hold a second copy, and a damaged one for good.
    const response = await get(url, { signal: this.#signal, cache: cache ? "no-store" : "no-cache" });
    const content = await this.#body(response);
    if (!await isIntact(entry, content)) {
      throw new Error(content.length < entry.bytes
        ? `${url} is cut short: it has ${content.length} of ${entry.bytes} bytes`
        : `${url} has changed since the export: it is stale, damaged, or has other line ends`);
    }
    await keep(content);
    return content;
  }

  // All that arrives. A connection that breaks leaves it short.
  async #body(response) {
    const reader = response.body.getReader(), chunks = [];
    for (let chunk; (chunk = (await reader.read().catch(() => ({}))).value); ) {
      chunks.push(chunk);
      this.#progress.add(chunk.length, true);
    }
    this.#signal.throwIfAborted();
    const content = new Uint8Array(chunks.reduce((sum, { length }) => sum + length, 0));
    chunks.reduce((at, chunk) => (content.set(chunk, at), at + chunk.length), 0);
    return content;
  }
}
