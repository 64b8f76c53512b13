// Opens the visitor's GPU, and picks the export's kernels for it. A device may stand for an adapter.

const PACKED_DOTS = "packed_4x8_integer_dot_product";

export async function requestAdapter() {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("WebGPU is not available: it needs a recent browser, and HTTPS or localhost");
  return adapter;
}

const infoOf = (adapter) => adapter.info ?? adapter.adapterInfo ?? {};
// Earlier browsers say it of the adapter itself.
export const isSoftware = (adapter) => Boolean(infoOf(adapter).isFallbackAdapter ?? adapter.isFallbackAdapter);

function has(adapter, feature) {
  const { gpu, platform } = globalThis.navigator ?? {}, { vendor } = infoOf(adapter);
  if (feature === "software") return isSoftware(adapter);
  // Metal has no instruction for them, so there they would be slower than floats.
  if (feature === PACKED_DOTS && (vendor === "apple" || /^Mac/.test(platform))) return false;
  return adapter.features.has(feature) || gpu?.wgslLanguageFeatures?.has(feature);
}

// The best comes first. Before format 3 a plan was its own and only target.
export function targetFor(plan, adapter) {
  const targets = plan.targets ?? [plan], lacking = ({ features }) => features.filter((feature) => !has(adapter, feature));
  const target = targets.find((each) => !lacking(each).length && !(each.workgroupBytes > adapter.limits.maxComputeWorkgroupStorageSize));
  if (target) return target;
  throw new Error(`this GPU lacks the WebGPU feature ${lacking(targets.at(-1)).join(", ")}, which this export needs`);
}

export function checkLimits({ windowBytes }, { limits: { maxStorageBufferBindingSize: most } }) {
  if (windowBytes > most) {
    throw new RangeError(`the largest weight needs a maxStorageBufferBindingSize of ${windowBytes}, and this GPU has ${most}`);
  }
}

// With those of the features that it has.
export function openDevice(adapter, features) {
  const { maxBufferSize, maxStorageBufferBindingSize, maxComputeWorkgroupStorageSize } = adapter.limits;
  return adapter.requestDevice({
    requiredFeatures: features.filter((feature) => adapter.features.has(feature)),
    requiredLimits: { maxBufferSize, maxStorageBufferBindingSize, maxComputeWorkgroupStorageSize },
  });
}
