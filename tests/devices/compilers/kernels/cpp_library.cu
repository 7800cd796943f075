#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

using namespace std;

static_assert(std::is_same_v<std::conditional_t<std::is_floating_point<T>::value, int, void>, int>);
static_assert(std::is_same_v<std::make_unsigned_t<std::decay_t<const int &>>, unsigned>);
static_assert(std::numeric_limits<T>::digits == 24 && std::tuple_size_v<std::tuple<int, T>> == 2);

template <std::size_t... I> __device__ T sum(const T *x, std::index_sequence<I...>) { return (x[I] + ...); }

__global__ void f(const T *x, T *y) {
    std::array<T, 2> both{x[0], std::numeric_limits<T>::lowest()};
    std::swap(both[0], both[1]);
    auto [value, place] = std::make_tuple(std::get<1>(both), 1);
    std::pair<T, int> moved = std::make_pair(move(value), place);
    y[moved.second] = max(sqrt(moved.first), sum(x, std::make_index_sequence<ITEMS_PER_THREAD>{}));
}
