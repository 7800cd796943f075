// What a formula's operations mean in C and CUDA, where <math.h> does not have them under the same name.
// `operations.py` says the same for NumPy and CuPy. The including file defines Wide and OPERATION.

OPERATION Wide add(Wide a, Wide b) { return a + b; }
OPERATION Wide subtract(Wide a, Wide b) { return a - b; }
OPERATION Wide multiply(Wide a, Wide b) { return a * b; }
OPERATION Wide divide(Wide a, Wide b) { return a / b; }
OPERATION Wide negative(Wide a) { return -a; }
OPERATION Wide absolute(Wide a) { return fabs(a); }
OPERATION Wide square(Wide a) { return a * a; }
OPERATION Wide cube(Wide a) { return a * a * a; }

// Unlike fmin and fmax, these pass a NaN on.
OPERATION Wide minimum(Wide a, Wide b) { return a < b || a != a ? a : b; }
OPERATION Wide maximum(Wide a, Wide b) { return a > b || a != a ? a : b; }

// A truth is 1 or 0, and anything but 0 is true.
OPERATION Wide less(Wide a, Wide b) { return a < b ? (Wide)1 : (Wide)0; }
OPERATION Wide less_equal(Wide a, Wide b) { return a <= b ? (Wide)1 : (Wide)0; }
OPERATION Wide equal(Wide a, Wide b) { return a == b ? (Wide)1 : (Wide)0; }
OPERATION Wide not_equal(Wide a, Wide b) { return a != b ? (Wide)1 : (Wide)0; }
OPERATION Wide where(Wide condition, Wide a, Wide b) { return condition != 0 ? a : b; }
