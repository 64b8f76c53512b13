// Picks the stage, and each step's alternative, for a run's sizes. It needs no device.

import { product } from "./tensors.js";

const floorDivide = (a, b) => (b ? Math.floor(a / b) : 0);
const OPERATIONS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "//": floorDivide,
  "%": (a, b) => (b ? a - b * floorDivide(a, b) : 0),
  "<": (a, b) => +(a < b),
  "==": (a, b) => +(a === b),
  min: Math.min, max: Math.max, pow: Math.pow, sqrt: Math.sqrt,
  floor: Math.floor, ceil: Math.ceil, float32: Math.fround,
  round: (a) => (Math.abs(a % 1) === 0.5 ? 2 * Math.round(a / 2) : Math.round(a)),
  float32_bits: (a) => new Uint32Array(Float32Array.of(a).buffer)[0],
  integer: (a) => (Math.abs(a) < 2 ** 63 ? Math.trunc(a) : 0),
};

export function evaluate(formulas, symbols) {
  const values = new Float64Array(formulas.length);
  for (let slot = 0; slot < values.length; slot++) {
    const record = formulas[slot], op = record[0], a = record[1];
    values[slot] = op === "number" ? a : op === "symbol" ? symbols[a] : OPERATIONS[op](values[a], values[record[2]]);
  }
  return values;
}

const holds = (guards, values) =>
  guards.every(([slot, low, high]) => values[slot] >= (low ?? -Infinity) && values[slot] <= (high ?? Infinity));
const unforeseen = (what) => new RangeError(`${what} was not exported for these sizes or values`);

export function stageFor(rivals, symbols) {
  const stage = rivals.find(({ when }) => holds(when.guards, evaluate(when.formulas, symbols)));
  if (!stage) throw unforeseen("the model");
  if (stage.refusal) throw new RangeError(`the model fails on such feeds, as in: ${stage.refusal}`);
  return stage;
}

export function alternativesFor({ choices, steps }, values) {
  const chosen = choices.map((alternatives) => alternatives.find(({ guards }) => holds(guards, values)));
  const lacking = steps.find(({ choice }) => !chosen[choice]);
  if (lacking) throw unforeseen(lacking.node);
  return chosen;
}

export const shadersOf = (alternatives) =>
  alternatives.flatMap(({ dispatches }) => dispatches.map(({ shader }) => shader));

// The shaders that a run on inputs of these shapes would take, if all that it read were zero.
export function foreseenShaders({ programs, stages }, program, inputs) {
  const shaders = [], shapes = [...inputs];
  try {
    for (let symbols = shapes.flat(), rivals = programs[program]; rivals; ) {
      const stage = stageFor(rivals.map((number) => stages[number]), symbols);
      const values = evaluate(stage.formulas, symbols);
      shaders.push(...shadersOf(alternativesFor(stage, values)));
      shapes.push(...stage.results.map(({ shape }) => shape.map((slot) => values[slot])));
      for (const register of stage.reads ?? []) symbols = symbols.concat(Array(product(shapes[register])).fill(0));
      rivals = stage.following;
    }
  } catch {
    // It was only a guess. The run itself will say what is wrong.
  }
  return shaders;
}

export const failureText = (node, [template, ...slots], values) =>
  `${node}: ${template.replaceAll("{}", () => values[slots.shift()])}`;
