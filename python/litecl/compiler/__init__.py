"""This package turns an IR graph into a Plan: it selects kernels, schedules them and plans memory."""
