// The formulas of tsv_formula, for one column of one term.
//
// Each has a `load`, which only issues loads and returns their bits as a `Raw`, and a `value`,
// which computes from those. A thread calls `load` for several terms before the first `value`.
#pragma once

#include "common/word.cuh"
#include "reduce/terms.cuh"

#include <limits>

namespace tsv::terms {

template <typename Real>
constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
template <typename Real>
constexpr Real kUnknown = std::numeric_limits<Real>::quiet_NaN(); // 0 for integers

// ---- Readers: how a formula gets V values of an operand -----------------------------------------

// V neighbours of type T.
template <typename T, int V>
struct Dense {
  using Raw = WordOf<sizeof(T) * V>;
  static __device__ Raw load(const Operand &, const char *at) {
    return __ldg(reinterpret_cast<const Raw *>(at));
  }
  static __device__ Pack<RealOf<T>, V> widen(const Operand &, Raw raw) {
    const auto elements = same_bits<Pack<T, V>>(raw);
    Pack<RealOf<T>, V> values;
#pragma unroll
    for (int v = 0; v < V; ++v)
      values.of[v] = static_cast<RealOf<T>>(elements.of[v]);
    return values;
  }
};

template <typename Real, int V>
__device__ Pack<Real, V> repeat(Real value) {
  Pack<Real, V> values;
#pragma unroll
  for (Real &each : values.of)
    each = value;
  return values;
}

// One element for all V, of type T or of its computing type; 1 if the operand is absent.
template <typename T, int V>
struct Repeated {
  using Real = RealOf<T>;
  using Raw = WordOf<sizeof(Real)>;
  static __device__ bool is_half(const Operand &operand) {
    return sizeof(T) == 2 && operand.is_half();
  }
  static __device__ Raw load(const Operand &operand, const char *at) {
    if (!operand.present()) return same_bits<Raw>(Real{1});
    if (is_half(operand)) return __ldg(reinterpret_cast<const uint16_t *>(at));
    return __ldg(reinterpret_cast<const Raw *>(at));
  }
  static __device__ Pack<Real, V> widen(const Operand &operand, Raw raw) {
    if constexpr (sizeof(T) == 2)
      if (is_half(operand)) return repeat<Real, V>(same_bits<T>(static_cast<uint16_t>(raw)));
    return repeat<Real, V>(same_bits<Real>(raw));
  }
};

// The value that an integer type has for these low bits.
__device__ inline int64_t wrap_integer(uint64_t bits, tsv_dtype dtype) {
  switch (dtype) {
  case TSV_BOOL: return bits != 0;
  case TSV_INT8: return static_cast<int8_t>(bits);
  case TSV_UINT8: return static_cast<uint8_t>(bits);
  case TSV_INT16: return static_cast<int16_t>(bits);
  case TSV_UINT16: return static_cast<uint16_t>(bits);
  case TSV_INT32: return static_cast<int32_t>(bits);
  case TSV_UINT32: return static_cast<uint32_t>(bits);
  default: return static_cast<int64_t>(bits);
  }
}

__device__ inline int integer_width(tsv_dtype dtype) {
  return dtype == TSV_BOOL ? 1 : 1 << (dtype - TSV_INT8) % 4;
}

template <>
struct Repeated<Integer, 1> {
  using Raw = uint64_t;
  static __device__ Raw load(const Operand &operand, const char *at) {
    if (!operand.present()) return 1;
    const int width = integer_width(operand.dtype);
    if (width == 1) return *reinterpret_cast<const uint8_t *>(at);
    if (width == 2) return *reinterpret_cast<const uint16_t *>(at);
    if (width == 4) return *reinterpret_cast<const uint32_t *>(at);
    return *reinterpret_cast<const uint64_t *>(at);
  }
  static __device__ Pack<int64_t, 1> widen(const Operand &operand, Raw raw) {
    return {wrap_integer(raw, operand.dtype)};
  }
};

// Either of those, in either type, as the operand says at run time.
template <typename T>
struct AnyVector {
  using Raw = uint4;
  static __device__ Raw load(const Operand &operand, const char *at) {
    if (operand.last_bytes == 0) return {Repeated<T, kVector>::load(operand, at)};
    if (operand.last_bytes == sizeof(float)) return Dense<float, kVector>::load(operand, at);
    const uint2 halves = __ldg(reinterpret_cast<const uint2 *>(at));
    return {halves.x, halves.y};
  }
  static __device__ Pack<float, kVector> widen(const Operand &operand, Raw raw) {
    if (operand.last_bytes == 0) return Repeated<T, kVector>::widen(operand, raw.x);
    if constexpr (sizeof(T) == 2)
      if (operand.last_bytes == sizeof(T))
        return Dense<T, kVector>::widen(operand, same_bits<uint64_t>(uint2{raw.x, raw.y}));
    return same_bits<Pack<float, kVector>>(raw);
  }
};

template <typename T, int V>
using Any = std::conditional_t<V == 1, Repeated<T, 1>, AnyVector<T>>;
// For an operand that has_vector_strides requires to be dense.
template <typename T, int V>
using Row = std::conditional_t<V == 1, Repeated<T, 1>, Dense<T, V>>;

// Rounds V values to the output's type, and streams them past the cache.
template <typename Real, int V>
__device__ void store(const Operand &out, char *at, const Pack<Real, V> &values) {
  const auto store_as = [&](auto element) {
    using T = typename decltype(element)::type;
    constexpr int kPart = sizeof(T) * V > kVectorBytes ? kPerVector<T> : V;
#pragma unroll
    for (int first = 0; first < V; first += kPart) {
      Pack<T, kPart> part;
#pragma unroll
      for (int v = 0; v < kPart; ++v)
        part.of[v] = static_cast<T>(values.of[first + v]);
      using Word = WordOf<sizeof part>;
      __stcs(reinterpret_cast<Word *>(at) + first / kPart, same_bits<Word>(part));
    }
  };
  if constexpr (std::is_same_v<Real, float>) {
    if (out.dtype == TSV_FLOAT16) return store_as(Tag<__half>{});
    if (out.dtype == TSV_BFLOAT16) return store_as(Tag<__nv_bfloat16>{});
  } else if constexpr (std::is_integral_v<Real> && V == 1) {
    if (out.dtype == TSV_BOOL) return store_as(Tag<bool>{});
    if (integer_width(out.dtype) == 1) return store_as(Tag<uint8_t>{});
    if (integer_width(out.dtype) == 2) return store_as(Tag<uint16_t>{});
    if (integer_width(out.dtype) == 4) return store_as(Tag<uint32_t>{});
  }
  store_as(Tag<Real>{});
}

// Integers wrap.
template <typename Real>
__device__ Real plus(Real a, Real b) {
  if constexpr (std::is_integral_v<Real>)
    return static_cast<Real>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  else
    return a + b;
}

// Kahan's compensated addition. `excess` is what the roundings have added to `sum`.
template <typename Real>
__device__ void add_compensated(Real &sum, Real &excess, Real term) {
  const Real corrected = term - excess, next = sum + corrected;
  excess = isfinite(next) ? (next - sum) - corrected : 0;
  sum = next;
}

// ---- Formulas -----------------------------------------------------------------------------------

// Columns of one element serve every size, and so count in 64 bits.
template <int V>
using IndexOf = std::conditional_t<V == 1, int64_t, int32_t>;

// The slices that a term reads. Those of `winner`, `max` and `sum` are that of `a`.
template <typename Index>
struct Rows {
  Index a, b, c;
  Index position; // the term's own number
};

// The rows of map_terms. `a` is kNowhere or kBadPlace if either index has no place. Of the threads
// that share the terms, one `reports` their bad indices.
template <typename Index, int Count>
__device__ void locate_terms(const IndexReader &a, const IndexReader &other,
                             const Index (&positions)[Count], bool reports,
                             Rows<Index> (&rows)[Count]) {
  int64_t a_values[Count], other_values[Count];
  a.load(positions, a_values);
  other.load(positions, other_values);
  bool plain = true;
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    plain &= a.is_plain(a_values[k]) & other.is_plain(other_values[k]);
    rows[k] = {static_cast<Index>(a_values[k]), static_cast<Index>(other_values[k]), positions[k],
               positions[k]};
  }
  if (plain) return;
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    Rows<Index> &own = rows[k];
    own.a = static_cast<Index>(a.row(a_values[k], positions[k], reports));
    own.b = static_cast<Index>(other.row(other_values[k], positions[k], reports));
    if (own.b < 0) own.a = min(own.a, own.b);
  }
}

template <typename Reader, typename Index>
__device__ typename Reader::Raw fetch(const Terms &terms, OperandName name, const Column &column,
                                      Index row) {
  return Reader::load(terms.of[name], terms.at(name, column, row));
}

template <typename T, int V>
struct Formula {
  using Real = RealOf<T>;
  using Index = IndexOf<V>;
  static constexpr int kWidth = V;
  static constexpr bool kReadsPosition = true; // or `c`
};

// `B` is the reader of b.
template <typename T, int V, typename B>
struct Product : Formula<T, V> {
  static constexpr bool kReadsPosition = false;
  using A = Row<T, V>;
  struct Raw {
    typename A::Raw a;
    typename B::Raw b;
  };

  template <typename Index>
  static __device__ Raw load(const Terms &terms, const Column &column, const Rows<Index> &rows) {
    return {fetch<A>(terms, kA, column, rows.a), fetch<B>(terms, kB, column, rows.b)};
  }

  static __device__ auto value(const Terms &terms, const Raw &raw, int64_t) {
    auto values = A::widen(terms.of[kA], raw.a);
    const auto b = B::widen(terms.of[kB], raw.b);
#pragma unroll
    for (int v = 0; v < V; ++v) {
      if constexpr (std::is_same_v<T, Integer>)
        values.of[v] = wrap_integer(static_cast<uint64_t>(values.of[v]) * b.of[v], terms.dtype);
      else
        values.of[v] *= b.of[v];
    }
    return values;
  }
};

template <typename T, int V>
struct Winner : Formula<T, V> {
  using Factors = Product<T, V, Any<T, V>>;
  struct Raw {
    typename Factors::Raw factors;
    Pack<int64_t, V> winners;
  };

  template <typename Index>
  static __device__ Raw load(const Terms &terms, const Column &column, const Rows<Index> &rows) {
    return {Factors::load(terms, column, rows),
            *reinterpret_cast<const Pack<int64_t, V> *>(terms.at(kWinner, column, rows.a))};
  }

  static __device__ auto value(const Terms &terms, const Raw &raw, int64_t position) {
    auto values = Factors::value(terms, raw.factors, position);
#pragma unroll
    for (int v = 0; v < V; ++v)
      if (raw.winners.of[v] != position) values.of[v] = 0;
    return values;
  }
};

template <typename T, int V>
struct Share : Formula<T, V> {
  using Real = RealOf<T>;
  using A = Row<T, V>;
  using Factor = Any<T, V>;
  using Table = Any<Real, V>;
  struct Raw {
    typename A::Raw a;
    typename Factor::Raw b, c;
    typename Table::Raw max, sum;
  };

  template <typename Index>
  static __device__ Raw load(const Terms &terms, const Column &column, const Rows<Index> &rows) {
    return {fetch<A>(terms, kA, column, rows.a), fetch<Factor>(terms, kB, column, rows.b),
            fetch<Factor>(terms, kC, column, rows.c), fetch<Table>(terms, kMax, column, rows.a),
            fetch<Table>(terms, kSum, column, rows.a)};
  }

  static __device__ auto value(const Terms &terms, const Raw &raw, int64_t) {
    auto values = A::widen(terms.of[kA], raw.a);
    const auto b = Factor::widen(terms.of[kB], raw.b), c = Factor::widen(terms.of[kC], raw.c);
    const auto max = Table::widen(terms.of[kMax], raw.max);
    const auto sum = Table::widen(terms.of[kSum], raw.sum);
#pragma unroll
    for (int v = 0; v < V; ++v) {
      const Real term = b.of[v] * c.of[v], a = values.of[v];
      if (!terms.of[kMax].present())
        values.of[v] = a / sum.of[v] * b.of[v];
      else
        values.of[v] =
            term == -kInfinity<Real> ? 0 : a * exp(term - max.of[v]) / sum.of[v] * b.of[v];
    }
    return values;
  }
};

// Both softmaxes, which read `max`, and their gradients, which read `c`.
template <typename T, int V>
struct Softmax : Formula<T, V> {
  using Real = RealOf<T>;
  using Input = Row<T, V>;
  using Table = Row<Real, V>;
  struct Raw {
    typename Input::Raw b, c;
    typename Table::Raw max, sum;
  };

  template <typename Index>
  static __device__ Raw load(const Terms &terms, const Column &column, const Rows<Index> &rows) {
    Raw raw = {fetch<Input>(terms, kB, column, rows.b)};
    if (terms.of[kC].present()) raw.c = fetch<Input>(terms, kC, column, rows.c);
    if (terms.of[kMax].present()) raw.max = fetch<Table>(terms, kMax, column, rows.a);
    raw.sum = fetch<Table>(terms, kSum, column, rows.a);
    return raw;
  }

  static __device__ auto value(const Terms &terms, const Raw &raw, int64_t) {
    auto values = Input::widen(terms.of[kB], raw.b);
    const auto c = Input::widen(terms.of[kC], raw.c);
    const auto max = Table::widen(terms.of[kMax], raw.max);
    const auto sum = Table::widen(terms.of[kSum], raw.sum);
    const auto apply = [&](auto formula) {
#pragma unroll
      for (int v = 0; v < V; ++v)
        values.of[v] = formula(values.of[v], v);
      return values;
    };
    switch (terms.formula) {
    case TSV_FORMULA_SOFTMAX:
      return apply([&](Real b, int v) { return exp(b - max.of[v]) / sum.of[v]; });
    case TSV_FORMULA_LOG_SOFTMAX:
      return apply([&](Real b, int v) { return (b - max.of[v]) - log(sum.of[v]); });
    case TSV_FORMULA_SOFTMAX_GRAD:
      return apply([&](Real b, int v) { return b * (c.of[v] - sum.of[v]); });
    default: return apply([&](Real b, int v) { return c.of[v] - exp(b) * sum.of[v]; });
    }
  }
};

} // namespace tsv::terms
