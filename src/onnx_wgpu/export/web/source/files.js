// Fetches an export's files, checks them against their hashes, and keeps them for the next visit.

export async function get(url, init) {
  const response = await fetch(url, init).catch((error) => {
    init.signal?.throwIfAborted();
    throw new Error(`could not fetch ${url} (${error.message}); it must be served over HTTP`);
  });
  if (!response.ok) throw new Error(`could not fetch ${url}: HTTP ${response.status}`);
  return response;
}

// A name carries its hash, so it is the key whichever address or export it came from.
const keyOf = ({ file }) => new URL(`/onnx-wgpu/${file}`, globalThis.origin).href;

async function isIntact({ bytes, sha256 }, content) {
  if (!sha256) return content.length >= bytes;
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  return sha256 === Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export class Files {
  #signal;
  #report;
  #cache;

  // Without a cache, as when storage is denied or full, it only downloads again.
  constructor(planUrl, files, { onProgress, cache = true }, signal) {
    const progress = { loaded: 0, total: files.reduce((sum, { bytes }) => sum + bytes, 0), downloaded: 0 };
    this.#signal = signal;
    this.#report = (bytes, isDownload) => {
      signal.throwIfAborted();
      progress.loaded = Math.min(progress.loaded + bytes, progress.total);
      if (isDownload) progress.downloaded += bytes;
      onProgress?.({ ...progress });
    };
    this.#cache = (async () => {
      if (!cache || !files.every(({ sha256 }) => sha256)) return null;
      const own = await caches.open(`onnx-wgpu ${planUrl.origin}${planUrl.pathname}`), keys = files.map(keyOf);
      for (const request of await own.keys()) if (!keys.includes(request.url)) await own.delete(request);
      return own;
    })().catch(() => null);
  }

  async read(entry, base) {
    const cache = await this.#cache;
    const kept = cache && await caches.match(keyOf(entry))
      .then(async (response) => new Uint8Array(await response.arrayBuffer())).catch(() => null);
    if (kept && await isIntact(entry, kept)) {
      this.#report(kept.length, false);
      return kept;
    }
    const url = new URL(entry.file, base);
    // The browser's own cache would hold a second copy, and a damaged one for good.
    const response = await get(url, { signal: this.#signal, cache: cache ? "no-store" : "no-cache" });
    const content = await this.#body(response);
    if (!await isIntact(entry, content)) {
      throw new Error(content.length < entry.bytes
        ? `${url} is cut short: it has ${content.length} of ${entry.bytes} bytes`
        : `${url} has changed since the export: it is stale, damaged, or has other line ends`);
    }
    await cache?.put(keyOf(entry), new Response(content)).catch(() => {});
    return content;
  }

  // All that arrives. A connection that breaks leaves it short.
  async #body(response) {
    const reader = response.body.getReader(), chunks = [];
    for (let chunk; (chunk = (await reader.read().catch(() => ({}))).value); ) {
      chunks.push(chunk);
      this.#report(chunk.length, true);
    }
    this.#signal.throwIfAborted();
    const content = new Uint8Array(chunks.reduce((sum, { length }) => sum + length, 0));
    chunks.reduce((at, chunk) => (content.set(chunk, at), at + chunk.length), 0);
    return content;
  }
}
