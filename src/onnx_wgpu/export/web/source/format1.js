// A plan of format 1 is one stage whose formulas are all numbers. It keeps its `failures`.

export function fromFormat1(plan) {
  const formulas = [], weights = [];
  const slots = (numbers) => numbers.map((number) => formulas.push(["number", number]) - 1);
  const buffers = plan.buffers.map(({ bytes, weights: isWeight }, number) => {
    const register = plan.inputs.findIndex(({ buffer }) => buffer === number);
    if (register >= 0) return { register };
    return isWeight ? { weight: weights.push(bytes) - 1 } : { result: slots([bytes]) };
  });
  const choices = plan.dispatches.map(({ shader, bindings, parameters, grid }) =>
    [{ guards: [], scratch: [], dispatches: [{
      shader,
      bindings: bindings.map(([number, offset], i) => [number === plan.status ? -1 : i, offset]),
      parameters: slots(parameters),
      grid: slots(grid),
    }] }]);
  const steps = plan.dispatches.map(({ bindings }, choice) => ({ choice, buffers: bindings.map(([n]) => n) }));
  const results = plan.outputs.map((output) => ({ ...output, shape: slots(output.shape) }));
  return {
    ...plan,
    sizes: {},
    bufferBytes: 2 ** 28,
    weights,
    weightFiles: [{ file: "weights.bin", bytes: weights.reduce((a, b) => a + b, 0) }],
    programs: { main: [0] },
    stages: [{ when: { formulas: [], guards: [] }, formulas, buffers, choices, steps, results }],
  };
}
