"""Every variant of every pattern must compile in Chromium, whose compiler is stricter than naga."""

import re

import pytest
from variants import WITH_SUBGROUPS, every_shader

from onnx_wgpu.export.shaders import browser_source

# Validation finds what is not uniform. Only building a pipeline checks the limits.
COMPILE = """async ([shaders, maxComputeWorkgroupStorageSize]) => {
  const adapter = await navigator.gpu.requestAdapter();
  const device = await adapter.requestDevice({
    requiredFeatures: ["subgroups"], requiredLimits: { maxComputeWorkgroupStorageSize } });
  const problems = [];
  for (const [name, code, builds] of shaders) {
    const module = device.createShaderModule({ code });
    const { messages } = await module.getCompilationInfo();
    for (const { lineNum, message } of messages) {
      problems.push(`${name}: ${message}: ${code.split("\\n")[lineNum - 1]}`);
    }
    if (builds && !messages.length) {
      await device.createComputePipelineAsync({ layout: "auto", compute: { module } })
        .catch((error) => problems.push(`${name}: ${error.message}`));
    }
  }
  return problems;
}"""


def footprint_of(shader):
    """What counts towards a limit: the workgroup's threads, and its memory."""
    arrays = re.findall(r"^var<workgroup>.*", shader.source, re.M)
    sizes = "|".join(["WORKGROUP_SIZE", *re.findall(r"[A-Z_]{2,}", "".join(arrays))])
    return shader.name, *arrays, *re.findall(rf"^const (?:{sizes}) = .*", shader.source, re.M)


@pytest.mark.thorough
def test_every_variant_of_every_pattern_compiles(page, site):
    sent, footprints = [], set()
    for shader in every_shader():
        footprint = footprint_of(shader)
        sent.append([shader.name, browser_source(shader), footprint not in footprints])
        footprints.add(footprint)
        assert len(shader.writable) <= 8
    print(f"{len(sent)} shaders, {len(footprints)} pipelines")
    page.goto(str(site))
    problems = page.evaluate(COMPILE, [sent, WITH_SUBGROUPS.workgroup_bytes])
    assert sorted(set(problems)) == []
