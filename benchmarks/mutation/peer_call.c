// What Kernel Tuner compiles: a call of the binary that the oracle built. It takes the result for a time.
// It wraps a file in C++ unless that has the words extern "C".
#include <stddef.h>
#include <sys/time.h>

void run(void **args);

float call(PARAMETERS) {
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 250000}, NULL);  // ends a hang
    run((void *[]){ARGUMENTS});
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
    return 1;
}
