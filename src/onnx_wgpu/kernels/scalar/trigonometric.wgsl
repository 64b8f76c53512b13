// Trigonometric functions, to a few ULP over the whole range. WGSL's own promise an absolute error
// of 2^-11, and only between -pi and pi.

const HALF_PI = 1.5707963267948966;

// Four words of the binary expansion of 2 / pi, from word `first`. Word 0 is its integer part.
fn two_over_pi_words(first: u32) -> vec4<u32> {
  var words = vec4(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
  if first > 0u {
    words = vec4(words.yzw, 0xf534ddc0u);
    words = select(words, vec4(words.yzw, 0xdb629599u), first > 1u);
    words = select(words, vec4(words.yzw, 0x3c439041u), first > 2u);
    words = select(words, vec4(words.yzw, 0xfe5163abu), first > 3u);
  }
  return words;
}

// An angle of quadrant * pi / 2 + rest, with |rest| at most pi / 4.
struct ReducedAngle {
  quadrant: u32,
  rest: f32,
}

// Reduces |x| as Cody and Waite do: three parts of pi / 2 have 12 bits, so their products with n are
// exact. Each `min` never acts, but keeps the compiler from adding the parts together again.
fn reduce_angle(x: f32) -> ReducedAngle {
  if magnitude_bits(x) >= bitcast<u32>(4096.0f) {
    return reduce_large_angle(x);
  }
  let n = round(abs(x) * (1.0 / HALF_PI));
  var rest = min(fma(n, -0x1.922p0f, abs(x)), 1.0);
  rest = min(fma(n, 0x1.2aep-18f, rest), 1.0);
  rest = min(fma(n, 0x1.deap-31f, rest), 1.0);
  return ReducedAngle(u32(n), fma(n, -0x1.184698p-44f, rest));
}

// As Payne and Hanek do: only 96 bits of 2 / pi affect x * 2 / pi modulo 4.
fn reduce_large_angle(x: f32) -> ReducedAngle {
  let bits = magnitude_bits(x);
  let mantissa = (bits & 0x7fffffu) | 0x800000u;
  let position = (bits >> 23u) - 120u;
  let words = two_over_pi_words(position >> 5u);
  let shift = vec3(position & 31u);
  let window = (words.xyz << shift) | ((words.yzw >> vec3(1u)) >> (vec3(31u) - shift));
  let ends = vec2(mul_wide(mantissa, window.z).y, mantissa * window.x);
  let turns = add64(mul_wide(mantissa, window.y), ends);
  let quadrant = (turns.y + 0x20000000u) >> 30u;
  // The low word is split so that the parts cannot cancel when the high word is -1.
  let high = f32(i32(turns.y - (quadrant << 30u)) + i32(turns.x >> 31u));
  let rest = (high + f32(i32(turns.x)) * 0x1p-32f) * (HALF_PI * 0x1p-30);
  return ReducedAngle(quadrant, select(not_a_number(), rest, is_finite(x)));
}

fn sine_in_quadrant(quadrant: u32, r: f32) -> f32 {
  let z = r * r;
  let sine = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
  let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320))));
  let value = select(sine, cosine, (quadrant & 1u) != 0u);
  return select(value, -value, (quadrant & 2u) != 0u);
}

// The value of an odd function at x, from its value at |x|.
fn odd_extension(value: f32, x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(value) ^ sign_bit(x));
}

fn sin_f32(x: f32) -> f32 {
  let angle = reduce_angle(x);
  return odd_extension(sine_in_quadrant(angle.quadrant, angle.rest), x);
}

fn cos_f32(x: f32) -> f32 {
  let angle = reduce_angle(x);
  return sine_in_quadrant(angle.quadrant + 1u, angle.rest);
}

fn tan_f32(x: f32) -> f32 {
  let angle = reduce_angle(x);
  let sine = sine_in_quadrant(angle.quadrant, angle.rest);
  return odd_extension(sine / sine_in_quadrant(angle.quadrant + 1u, angle.rest), x);
}

// The angle of the point (x, y), neither negative. The coefficients are those of Cephes.
fn first_quadrant_angle(y: f32, x: f32) -> f32 {
  let steep = y > 2.414213562 * x;
  let middle = y > 0.414213562 * x;
  let ratio = select(select(vec2(y, x), vec2(y - x, y + x), middle), vec2(-x, y), steep);
  let t = ratio.x / ratio.y;
  let z = t * t;
  let fit = -0.333329491539 + z * (0.199777106478 + z * (-0.138776856032 + z * 0.0805374449538));
  return select(select(0.0, HALF_PI / 2, middle), HALF_PI, steep) + (t + t * z * fit);
}

fn atan_f32(x: f32) -> f32 {
  return keep_nan(copy_sign(first_quadrant_angle(min(abs(x), 1e18), 1.0), x), x);
}

// sqrt(1 - x^2), without cancelling near 1.
fn other_leg(x: f32) -> f32 {
  return sqrt(in_order(1.0 - x) * in_order(1.0 + x));
}

fn asin_f32(x: f32) -> f32 {
  let angle = first_quadrant_angle(abs(x), other_leg(x));
  return select(copy_sign(angle, x), not_a_number(), magnitude_bits(x) > bitcast<u32>(1.0f));
}

fn acos_f32(x: f32) -> f32 {
  let acute = first_quadrant_angle(other_leg(x), abs(x));
  let angle = select(acute, 2.0 * HALF_PI - acute, x < 0.0);
  return select(angle, not_a_number(), magnitude_bits(x) > bitcast<u32>(1.0f));
}
