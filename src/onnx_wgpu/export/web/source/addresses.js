// A bundler moves the export's files, and rewrites these. Vite would make a small file a `data:` address.
function ownAddress(file) {
  const [, kind, hash] = /^(\w+)-(\w+)\./.exec(file) ?? [], address =
    file === "plan.json" ? new URL("./plan.json?no-inline", import.meta.url) :
    kind === "programs" ? new URL(`./programs-${hash}.json?no-inline`, import.meta.url) :
    kind === "shaders" ? new URL(`./shaders-${hash}.wgsl?no-inline`, import.meta.url) :
    kind === "weights" ? new URL(`./weights-${hash}.bin?no-inline`, import.meta.url) : undefined;
  address?.searchParams.delete("no-inline");
  // Vite gives this for a file that was missing from the build, whose error should name it.
  return address?.pathname.endsWith("/undefined") ? undefined : address;
}
