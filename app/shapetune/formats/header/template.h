/* Written by `shapetune export` for $about.
 *
 * ${p}_choose gives the candidate to run at a shape, or NULL if it knows none. A tuned key gets its winner. Any
 * other shape gets a rule's guess, which nobody has checked at that shape. If `tuned` is not NULL, it is told which.
 * A dtype is its name, such as "float32". A layout is its word, such as "ji", or NULL for row-major.
 */
#ifndef ${P}_H
#define ${P}_H

#include <math.h>
#include <stddef.h>
#include <string.h>

#define ${P}_VERSION $version

/* A param that the candidate's tunable does not have is 0 or NULL. */
typedef struct {
    const char *name;
    const char *tunable;
    const char *language;
$members
} ${p}_candidate;

static const ${p}_candidate ${p}_candidates[] = {
$candidates
};

/* The set's expressions work on doubles. NaN stands for a failure, such as a division by zero. */
static inline int ${p}_holds(double a) { return a < 0 || a > 0; }
static inline double ${p}_both(double a, double b, double value) { return a == a && b == b ? value : NAN; }
static inline double ${p}_if(double test, double a, double b) { return test != test ? NAN : test != 0 ? a : b; }
static inline double ${p}_finite(double a) { return a - a == 0 ? a : NAN; }
static inline double ${p}_div(double a, double b) { return b != 0 ? a / b : NAN; }
static inline int ${p}_fits(double a) { return a > -9e18 && a < 9e18; }

static inline double ${p}_floor(double a) {
    const double whole = ${p}_fits(a) ? (double)(long long)a : a;
    return whole > a ? whole - 1 : whole;
}

static inline double ${p}_mod(double a, double b) { return a - b * ${p}_floor(${p}_div(a, b)); }

static inline double ${p}_bit(double place) {
    double value = place >= 0 && place <= 256 ? 1 : NAN;
    for (; value == value && place > 0; place--) value *= 2;
    return value;
}

static inline double ${p}_bits(double a, char operation, double b) {
    if (!${p}_fits(a) || !${p}_fits(b)) return NAN;
    const long long left = (long long)a, right = (long long)b;
    return (double)(operation == '&' ? left & right : operation == '|' ? left | right : left ^ right);
}

static inline double ${p}_anchor(double size, double least, double most, double base) {
    double power = size > 0 ? 1 : 0;
    if (!(size >= 0 && base >= 2 && least <= most)) return NAN;
    while (power < size) power *= base;
    return power > most ? most : power < least ? least : power;
}

/* A word is a number that no size comes near. */
static inline double ${p}_word(const char *text) {
    static const char *const words[] = {
$words
    };
    size_t place = 0;
    while (place < sizeof words / sizeof *words && (!text || strcmp(words[place], text) != 0)) place++;
    return 1152921504606846976.0 + 1024.0 * (double)place;
}

static inline double ${p}_sizeof(double word) {
    static const double sizes[] = {$sizes};
    const double place = (word - 1152921504606846976.0) / 1024;
    return place >= 0 && place < (double)(sizeof sizes / sizeof *sizes) ? sizes[(size_t)place] : NAN;
}

static inline const ${p}_candidate *${p}_choose(${parameters}int *tuned) {
    /* Rankings of candidates, each of which ends with -1. */
    static const int rankings[] = {
$lists
    };
    /* The tuned keys in order, each with the place of its ranking. */
    static const double keys[][$width + 1] = {
$keys
    };
$steps
    const double key[$width] = {$key};
    const int serves[] = {
$serves
    };
    const int is_in_the_plan[] = {
$planned
    };
    size_t low = 0, high = sizeof keys / sizeof *keys;
    int winners = 0, guesses = 0;
    $unused
    if (tuned) *tuned = 0;
    if (!($takes)) return NULL;

    while (low < high && !winners) {
        const size_t middle = (low + high) / 2;
        size_t field = 0;
        while (field < $width && keys[middle][field] == key[field]) field++;
        if (field == $width) winners = (int)keys[middle][$width];
        else if (keys[middle][field] < key[field]) low = middle + 1;
        else high = middle;
    }
    for (; rankings[winners] >= 0; winners++) {
        if (!serves[rankings[winners]]) continue;
        if (tuned) *tuned = 1;
        return &${p}_candidates[rankings[winners]];
    }

$trees
    for (; rankings[guesses] >= 0; guesses++) {
        const int guess = rankings[guesses];
        if (serves[guess] && is_in_the_plan[guess]) return &${p}_candidates[guess];
    }
    return NULL;
}

#endif
