#include <jni.h>

#include "common.h"

FN void call_back(JNIEnv *env, jclass class)
{
	(*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "mark", "()V"));
	(*env)->ExceptionCheck(env);
}

JNIEXPORT void Java_Scenes_throughC(JNIEnv *env, jclass class)
{
	call_back(env, class);
	(*env)->ExceptionCheck(env);
}
