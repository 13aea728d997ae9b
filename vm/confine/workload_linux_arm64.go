package confine

var workloadCallsOnArch []uint32
