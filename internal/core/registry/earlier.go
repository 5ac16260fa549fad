package registry

import "fmt"

// RefuseEarlier returns an error if one of the workers is of an earlier release, and so knows
// nothing of a feature.
func RefuseEarlier(workers []Worker, feature string) error {
	for _, w := range workers {
		if w.Format < Format {
			return fmt.Errorf("the worker on %s (pid %d) is of an earlier release, which knows nothing of %s; stop it first", w.Host, w.PID, feature)
		}
	}
	return nil
}
