// What is kept for the next visit: plans by their address, and the files that any of them names.

const NAME = "onnx-wgpu";

// A name carries its hash, so it is the key whichever address or export it came from.
export const keyOf = ({ file }) => new URL(`/${NAME}/${file}`, globalThis.origin).href;
const isFile = (key) => new URL(key).pathname.startsWith(`/${NAME}/`) && /-[\da-f]{16}\.\w+$/.test(key);
const folderOf = (address) => new URL(".", address).href;

// Without a cache, as when storage is denied, a page only downloads again.
export async function openCache() {
  try {
    return await caches.open(NAME);
  } catch {
    return null;
  }
}

// A bundler gives each new plan a new name. The old one is then gone, or a page stands in for it.
async function isWithdrawn(address) {
  const response = await fetch(address, { method: "HEAD", cache: "no-store" }).catch(() => null);
  return response?.status === 404 || (response?.ok && /html/.test(response.headers.get("content-type")));
}

// The plan is kept before its files, so that no other load takes those for unused.
export async function keepPlan(cache, { origin, pathname }, text) {
  const address = origin + pathname;
  if (text === (await (await cache.match(address))?.text())) return;
  await cache.put(address, new Response(text));
  const keys = (await cache.keys()).map(({ url }) => url);
  let named = "";
  for (const other of keys.filter((key) => !isFile(key))) {
    if (other !== address && folderOf(other) === folderOf(address) && (await isWithdrawn(other))) await cache.delete(other);
    else named += await (await cache.match(other))?.text();
  }
  for (const key of keys.filter(isFile)) if (!named.includes(key.split("/").pop())) await cache.delete(key);
}

export async function keptPlan(cache, { origin, pathname }) {
  return (await cache?.match(origin + pathname))?.text();
}

// Modules of format 2 gave each export a cache of its own.
export const dropEarlierCache = ({ origin, pathname }) => caches.delete(`${NAME} ${origin}${pathname}`);
