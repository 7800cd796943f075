import pytest

from shapetune.spec import flags

WAYS_OUT = """
    -fplugin=x -fpass-plugin=x -fuse-ld=x -specs=x --specs=x -wrapper -B. @x -o -ox -S -E -MF -MD -save-temps -xnone
    -include -includex -imacros -I. -isystem --sysroot=x -L. -lx -Tx -Wl,-Tx -Wa,-Ix -Wp,-MD,x -Xlinker -Xclang -mllvm
    -mmlir -module-dependency-dir -fcompare-debug=-save-temps -foffload-options=-v -fself-test=x -fdeps-file=x -flto
    -fprofile-use=x -fmodule-mapper=x -fdump-go-spec=x -fembed-offload-object=x -ftime-trace=x
    --pre-include=x --include-path=x --create-pch=x --use-pch=x --pch-dir=x --time=x -Xptxas=-o --options-file=x
""".split()
ORDINARY = {
    "c": """-O2 -Ofast -ffast-math -fopenmp -fopenmp-simd -funroll-loops -fno-tree-vectorize -ffp-contract=fast -mavx2
        -msse4.2 -march=x86-64-v3 -mprefer-vector-width=512 -std=c++20 -DN=4 -pthread -Wall -fprefetch-loop-arrays""",
    "cuda": "--use_fast_math -O3 --fmad=false -maxrregcount=64 -Xptxas=-dlcm=ca -std=c++17 -lineinfo -DN=4",
}


@pytest.mark.parametrize("language", ORDINARY)
def test_ordinary_flags_are_allowed_and_those_that_reach_files_or_other_programs_are_not(language):
    assert not [flag for flag in ORDINARY[language].split() if not flags.is_allowed(language, flag)]
    assert not [flag for flag in WAYS_OUT if flags.is_allowed(language, flag)]


@pytest.mark.parametrize("language", ORDINARY)
def test_no_allowed_flag_holds_a_path_or_a_second_flag(language):
    for flag in ORDINARY[language].split():
        for intruder in "/@ \n\t\0\\'\"~$":
            assert not any(flags.is_allowed(language, flag[:at] + intruder + flag[at:]) for at in range(len(flag) + 1))
