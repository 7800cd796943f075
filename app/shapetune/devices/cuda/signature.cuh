// Spells an entry's parameters in the name of an empty kernel, where signature.py reads them.
// Each is 4 * its size, plus 0 for a pointer, 1 for an integer, 2 for a float, or 3 for anything else.
template <int... shapetune_codes> struct shapetune_list {};

template <class shapetune_type> struct shapetune_kind {
    enum { shapetune_value = __is_class(shapetune_type) || __is_union(shapetune_type) ? 3 : 1 };
};
template <class shapetune_type> struct shapetune_kind<shapetune_type *> { enum { shapetune_value = 0 }; };
template <> struct shapetune_kind<float> { enum { shapetune_value = 2 }; };
template <> struct shapetune_kind<double> { enum { shapetune_value = 2 }; };

template <class... shapetune_types>
__device__ shapetune_list<(4 * sizeof(shapetune_types) + shapetune_kind<shapetune_types>::shapetune_value)...>
shapetune_describe(void (*)(shapetune_types...));

template <int shapetune_entry, class shapetune_parameters> __global__ void shapetune_signature() {}
