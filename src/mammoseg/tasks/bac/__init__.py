"""The breast arterial calcification (BAC) task: area, burden scores and grade."""
