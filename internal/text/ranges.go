package text

import (
	"strconv"
	"strings"
)

// Ranges writes rising numbers as in "0-3, 7".
func Ranges(numbers []int) string {
	var runs []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		run := strconv.Itoa(numbers[first])
		if last > first {
			run += "-" + strconv.Itoa(numbers[last])
		}
		runs, first = append(runs, run), last+1
	}
	return strings.Join(runs, ", ")
}
