package consumertest

// SwapMaxRuns sets how many deliveries an Advance may make, and returns the old limit.
func (k *Kit) SwapMaxRuns(n int) (old int) {
	old, k.maxRuns = k.maxRuns, n
	return old
}
