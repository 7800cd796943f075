// Usage: driver LIBRARY CASES OUTPUT. Calls the library's `run` on each case, and prints argument number OUTPUT.
// A case is its number of arguments, and then each one's size and bytes.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

int main(int argc, char **argv) {
    void (*run)(void **) = dlsym(dlopen(argv[1], RTLD_NOW), "run");
    FILE *cases = fopen(argv[2], "rb");
    const int output = atoi(argv[3]);
    if (!run || !cases) return 2;
    for (long count; fread(&count, sizeof count, 1, cases);) {
        void *args[64];
        long sizes[64];
        for (int i = 0; i < count; i++) {
            if (!fread(&sizes[i], sizeof *sizes, 1, cases)) return 2;
            // Exactly its size, so that AddressSanitizer sees one element too many.
            if (!fread(args[i] = malloc(sizes[i]), sizes[i], 1, cases)) return 2;
        }
        // A hang is told by CPU time, so a busy host does not look like one.
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 250000}, NULL);
        run(args);
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
        fwrite(args[output], sizes[output], 1, stdout);
        fflush(stdout);
        for (int i = 0; i < count; i++) free(args[i]);
    }
}
