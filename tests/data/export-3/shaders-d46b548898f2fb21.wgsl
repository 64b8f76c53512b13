////////////////////////////////////////////////////////////////////////////////////////////////////
// Shader 0, for Gather: gather/gather, as gather-rows-unaligned.
// Gather: rows of a matrix, picked by positions that are computed on load.
// Loads data = data_0_data
// Loads positions = offset_by(positions_0_data, p.positions_1, p.positions_2, p.positions_3)
// Stores y_data = add(result, result)
// Binding 0: p, the sizes and strides
// Binding 1: data_0_data, float32, read
// Binding 2: positions_0_data, int64, read
// Binding 3: y_data, float32, written
// Binding 4: status, set if the data is bad

struct Parameters {
  positions_1: u32,
  positions_2: u32,
  positions_3: u32,
  quads: u32,
  size: u32,
  width: u32,
  data_rows: u32,
  bad_index: u32,
}

const WORKGROUP_SIZE = 256u;
const LANE = vec4(0u, 1u, 2u, 3u);

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding(1) var<storage, read> data_0_data: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read> positions_0_data: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read_write> y_data: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read_write> status: atomic<u32>;

fn fail(code: u32) { atomicMax(&status, code); }

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
  @builtin(workgroup_id) id: vec3<u32>,
  @builtin(local_invocation_index) thread: u32,
) {
  hidden_zero = id.z;
  run(id.x, thread);
}

// For each element of an output quad, its row of the data and its column.
struct Place {
  rows: vec4<u32>,
  columns: vec4<u32>,
}

fn locate(q: u32) -> Place {
  let row = 4u * q / p.width;
  let columns = 4u * q - row * p.width + LANE;
  // A quad reaches into the next row at most.
  let wrapped = columns >= vec4(p.width);
  let rows = select(vec4(positions_at(row)), vec4(positions_at(row + 1u)), wrapped);
  return Place(rows, select(columns, columns - p.width, wrapped));
}

fn fetch(q: u32, place: Place) -> vec4<f32> {
  let found = place.rows < vec4(p.data_rows);
  let i = select(vec4(0u), place.rows, found) * p.width + place.columns;
  var values: vec4<f32>;
  if (all(i == i.x + LANE)) { values = data_from(i.x); } else { values = data_gather(i); }
  return values;
}

fn run(group: u32, thread: u32) {
  let first = group * 1u * WORKGROUP_SIZE + thread;

  // All positions, then all data, so that the loads of each kind are in flight together.
  let q0 = first + 0u * WORKGROUP_SIZE;
  let place0 = locate(min(q0, p.quads - 1u));
  let y0 = fetch(min(q0, p.quads - 1u), place0);
  if (q0 < p.quads) {
    y_store_quad(q0, y0);
    if (any((place0.rows == vec4(NOWHERE)) & (4u * q0 + LANE < vec4(p.size)))) { fail(p.bad_index); }
  }
}

fn data_value(a0: f32) -> f32 {
  return a0;
}

fn data_at(i: u32) -> f32 {
  return data_value(data_0_at(i));
}

fn data_gather(i: vec4<u32>) -> vec4<f32> {
  return vec4<f32>(data_at(i[0]), data_at(i[1]), data_at(i[2]), data_at(i[3]));
}

fn data_from(i: u32) -> vec4<f32> {
  return data_0_from(i);
}

fn data_0_at(i: u32) -> f32 {
  return data_0_data_at(data_0_index(i));
}

fn data_0_from(i: u32) -> vec4<f32> {
  return data_0_data_from(i);
}

fn positions_value(a0: vec2<u32>, a1: u32, a2: u32, a3: u32) -> u32 {
  let v0 = offset_by_i64(a0, a1, a2, a3);
  return v0;
}

fn positions_at(i: u32) -> u32 {
  return positions_value(positions_0_at(i), positions_1_at(i), positions_2_at(i), positions_3_at(i));
}

fn positions_0_at(i: u32) -> vec2<u32> {
  return positions_0_data_at(positions_0_index(i));
}

fn positions_1_at(i: u32) -> u32 {
  return p.positions_1;
}

fn positions_2_at(i: u32) -> u32 {
  return p.positions_2;
}

fn positions_3_at(i: u32) -> u32 {
  return p.positions_3;
}

fn y_value(a0: f32) -> f32 {
  let v0 = opaque(a0) + a0;
  return v0;
}

// The bits to store for each element of a quad.
fn y_encode(q: u32, values: vec4<f32>) -> vec4<u32> {
  return vec4(
    encode_float32(y_value(values[0])),
    encode_float32(y_value(values[1])),
    encode_float32(y_value(values[2])),
    encode_float32(y_value(values[3])),
  );
}

fn y_put_quad(q: u32, bits: vec4<u32>) {
  y_data_set(q, bits);
}

fn y_store_quad(q: u32, values: vec4<f32>) {
  y_put_quad(q, y_encode(q, values));
}

fn data_0_index(i: u32) -> u32 { return i; }

fn positions_0_index(i: u32) -> u32 { return i; }

fn data_0_data_at(i: u32) -> f32 {
  return decode_float32(data_0_data_word(i));
}

fn data_0_data_gather(i: vec4<u32>) -> vec4<f32> {
  return vec4<f32>(data_0_data_at(i[0]), data_0_data_at(i[1]), data_0_data_at(i[2]), data_0_data_at(i[3]));
}

fn data_0_data_from(i: u32) -> vec4<f32> {
  return data_0_data_gather(i + LANE);
}

fn data_0_data_word(i: u32) -> u32 {
  return data_0_data[i / 4u][remainder_of(i, 4u)];
}

fn positions_0_data_at(i: u32) -> vec2<u32> {
  return decode_int64(vec2(positions_0_data_word(2u * i), positions_0_data_word(2u * i + 1u)));
}

fn positions_0_data_word(i: u32) -> u32 {
  return positions_0_data[i / 4u][remainder_of(i, 4u)];
}

fn y_data_set(i: u32, value: vec4<u32>) {
  y_data[i] = value;
}

var<private> hidden_zero: u32;

const NOWHERE = 0xffffffffu;

fn offset_by_i64(index: vec2<u32>, size: u32, stride: u32, base: u32) -> u32 {
  let fits = index.y == u32(i32(index.x) >> 31u);
  return select(NOWHERE, offset_by_i32(i32(index.x), size, stride, base), fits);
}

fn opaque(x: f32) -> f32 {
  return bitcast<f32>(min(bitcast<u32>(x), 0xfffffffeu));
}

fn encode_float32(value: f32) -> u32 {
  return bitcast<u32>(value);
}

fn decode_float32(bits: u32) -> f32 {
  return bitcast<f32>(bits);
}

fn remainder_of(i: u32, n: u32) -> u32 {
  return i - i / n * n;
}

fn decode_int64(bits: vec2<u32>) -> vec2<u32> {
  return bits;
}

fn offset_by_i32(index: i32, size: u32, stride: u32, base: u32) -> u32 {
  return offset_by_u32(u32(index) + select(0u, size, index < 0), size, stride, base);
}

fn offset_by_u32(index: u32, size: u32, stride: u32, base: u32) -> u32 {
  return select(NOWHERE, base + index * stride, (index < size) & (base != NOWHERE));
}

